"""The application layer, which the CLI, the Action and Python programs call.

Its public functions share this contract:

- They print nothing, never exit and install no signal handler. `on_progress` receives each
  `ProgressEvent`, and `on_approval` answers each `ApprovalRequest`.
- `repository` is any directory in a git checkout. Relative file arguments are relative to it.
- They block. Call them from any thread; calls share no state. In a coroutine, use
  `await asyncio.to_thread(review_change, ...)`. A direct call works too, but blocks the loop.
- Callbacks run on the calling thread, or on a helper thread if the caller is in an event loop. An
  exception in a callback interrupts the run and propagates to the caller.
- An error before the run starts raises `UsageError` or `ReviewgraphError`. After that, the returned
  `RunResult` has the `status` and the `error`.
- `KeyboardInterrupt` stops the run and propagates. A `Cancellation` stops it and returns it as
  interrupted. In both cases `resume_run` continues it.
"""
