import asyncio
import itertools

import pytest

from reviewgraph.engine.shared_tasks import SharedTasks


@pytest.mark.parametrize(("cache_results", "expected"), [(True, [1, 1, 1]), (False, [1, 1, 2])])
def test_finished_result_is_reused_only_with_cache_results(cache_results, expected):
    tasks, counter = SharedTasks(cache_results=cache_results), itertools.count(1)

    async def count_call():
        return next(counter)

    async def collect_results():
        concurrent = await asyncio.gather(*(tasks.run_once("key", count_call) for _ in range(2)))
        return [*concurrent, await tasks.run_once("key", count_call)]

    assert asyncio.run(collect_results()) == expected


def test_immediate_retry_starts_new_task_while_another_waiter_is_pending():
    tasks, counter = SharedTasks(cache_results=False), itertools.count(1)

    async def count_call():
        return next(counter)

    async def call_twice():
        return [await tasks.run_once("key", count_call) for _ in range(2)]

    async def collect_results():
        return await asyncio.gather(call_twice(), tasks.run_once("key", count_call))

    assert asyncio.run(collect_results()) == [[1, 2], 1]
    assert tasks.is_idle()


def test_task_is_cancelled_only_with_its_last_waiter():
    tasks, started_tasks = SharedTasks(), []

    async def wait_forever():
        started_tasks.append(asyncio.current_task())
        await asyncio.Event().wait()

    async def cancel_waiters():
        waiters = [asyncio.create_task(tasks.run_once("key", wait_forever)) for _ in range(2)]
        await asyncio.sleep(0)
        for waiter, is_last in zip(waiters, (False, True), strict=True):
            waiter.cancel()
            await asyncio.wait([waiter])
            assert [task.cancelled() for task in started_tasks] == [is_last]
            assert tasks.is_idle() == is_last

    asyncio.run(cancel_waiters())
