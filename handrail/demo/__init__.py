"""What `handrail demo` runs."""
