"""Which encoding keeps a model accurate and explainable? After Hakkoum and Idri."""
