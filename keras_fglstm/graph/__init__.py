"""Follow a model's calls, and ask what each of them is."""
