"""Comparing outputs, judging a launch, and choosing a replacement for a kernel."""
