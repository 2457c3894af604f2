"""The schema and every SQL statement. Functions take an open connection and never commit."""
