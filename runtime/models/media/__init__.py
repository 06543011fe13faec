"""How a model takes images or audio: its processor, its encoder, and how their features enter a forward pass."""
