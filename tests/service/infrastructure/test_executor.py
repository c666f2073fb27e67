import asyncio

from chartwise_service.infrastructure.executor import LONG, BoundedExecutor


def test_a_request_finishes_its_steps_before_waiting_ones_begin():
    unfinished, most = set(), 0

    async def request(batches, number):
        nonlocal most
        await batches.run(LONG, lambda: unfinished.add(number))
        most = max(most, len(unfinished))
        await batches.run(LONG, lambda: unfinished.remove(number))

    async def flood():
        batches = BoundedExecutor(max_waiting=100)
        requests = [asyncio.create_task(request(batches, number)) for number in range(100)]
        await asyncio.sleep(0)
        requests.pop().cancel()
        await asyncio.gather(*requests)
        batches.close()
        return batches.in_progress

    assert asyncio.run(flood()) == 0
    assert most <= 4
