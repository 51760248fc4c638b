"""The evidence that a model matches its likelihood: figures, numbers and a verdict."""
