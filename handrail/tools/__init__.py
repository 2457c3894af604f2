"""Tool definitions, and the steps that authorize, approve, execute and undo tool calls."""
