"""The command line. It parses arguments and renders results; the client does the work."""
