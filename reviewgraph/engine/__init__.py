"""The step engine: a pipeline is an async function whose finished steps are never rerun."""
