"""Shares tasks among workers. A busy worker gets no more, and a lost one's task is redone."""

import os

import pika
from pika.adapters.blocking_connection import BlockingChannel

URL = os.environ.get("AMQP_URL", "amqp://localhost")
QUEUE = "example.work_queue"
TASKS = 4


def worker_channel(connection: pika.BlockingConnection) -> BlockingChannel:
    """A channel that holds one unacknowledged task at a time."""
    channel = connection.channel()
    channel.basic_qos(prefetch_count=1)
    return channel


def main() -> None:
    with pika.BlockingConnection(pika.URLParameters(URL)) as connection:
        channel = connection.channel()
        channel.queue_declare(QUEUE, durable=True)
        persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        for number in range(1, TASKS + 1):
            channel.basic_publish("", QUEUE, f"task {number}".encode(), persistent)
        print(f"queued {TASKS} tasks")

        slow = worker_channel(connection)
        _, _, task = next(slow.consume(QUEUE))
        assert task is not None
        print(f"slow worker is stuck on {task.decode()}")

        fast = worker_channel(connection)
        for done, (delivery, _, task) in enumerate(fast.consume(QUEUE), start=1):
            assert delivery is not None and task is not None
            note = " (redelivered)" if delivery.redelivered else ""
            print(f"fast worker finished {task.decode()}{note}")
            fast.basic_ack(delivery.delivery_tag)
            if done == TASKS - 1:
                print("slow worker quits without acknowledging")
                slow.close()
            elif done == TASKS:
                break

        fast.close()
        channel.queue_delete(QUEUE)


if __name__ == "__main__":
    main()
