"""`Scene`, the `Transform` protocol, and the steps. Each step is a file or part of one, and none reads a pixel."""
