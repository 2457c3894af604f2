def define_calling_workflow(app, tool, *args, **kwargs):
    """Define and return a workflow that calls `tool` once."""

    async def call_tool():
        return await tool(*args, **kwargs)

    return app.workflow(name=f"flow{len(app.workflows)}")(call_tool)


def get_max_count_in_window(times, seconds):
    times, first, max_count = sorted(times), 0, 0
    for last, time in enumerate(times):
        while time - times[first] >= seconds:
            first += 1
        max_count = max(max_count, last - first + 1)
    return max_count
