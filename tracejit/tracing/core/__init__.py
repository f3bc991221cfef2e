"""One trace in progress: its graph, guards, refusals and subgraphs. Start at `state`.

Nothing here knows of tracers or of the user's objects.
"""
