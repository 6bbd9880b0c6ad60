"""What ``gpu-suite bisect`` starts from: an order that CI left, or a range of commits."""
