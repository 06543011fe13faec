"""The built-in engine: continuous batching and a prefix cache round any causal model of `transformers`."""
