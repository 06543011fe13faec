"""The one channel between a run and the control plane: numbered events out, the desired state back."""
