"""Removes the base64 data of MCP content blocks from JSON that a model reads as text."""

import json
from typing import Any


def omit_binary_content(text: str) -> str:
    """Replace the data of each image, audio or blob block in the JSON `text` with its size. Other JSON is unchanged."""
    if '"mimeType"' not in text and '"blob"' not in text:
        return text
    omitted_count = 0

    def omit_data(block: dict[str, Any]) -> dict[str, Any]:
        nonlocal omitted_count
        if block.get("type") in ("image", "audio") and "mimeType" in block:
            container, key = block, "data"
        elif block.get("type") == "resource" and isinstance(block.get("resource"), dict):
            container, key = block["resource"], "blob"
        else:
            return block
        if isinstance(data := container.get(key), str):
            byte_count = len(data.rstrip("=")) * 3 // 4
            container[key] = f"[{byte_count:,} bytes omitted: binary content cannot be shown to you]"
            omitted_count += 1
        return block

    value = json.loads(text, object_hook=omit_data)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if omitted_count else text
