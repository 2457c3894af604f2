"""Typed values as stored JSON: codecs, signatures, digests and size limits."""
