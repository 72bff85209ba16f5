"""The cluster engine, which runs pipelines as Temporal workflows with steps on several machines.

Temporal only schedules the work. All content is exchanged through the run's log on a git remote.
The client is the clone that started the run, and each worker has a clone of its own.
"""
