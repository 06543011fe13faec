"""Finding, making and loading the policy's weights, for both engines."""
