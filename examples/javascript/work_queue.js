// Shares tasks among workers. A busy worker gets no more, and a lost one's task is redone.

import { EventEmitter, on } from "node:events";
import { connect } from "amqplib";

const QUEUE = "example.work_queue";
const TASKS = 4;

/**
 * Starts a consumer that holds one unacknowledged task at a time.
 * @param {import("amqplib").ChannelModel} connection
 */
async function startWorker(connection) {
  const channel = await connection.createChannel();
  await channel.prefetch(1);
  const inbox = new EventEmitter();
  const tasks = on(inbox, "task");
  await channel.consume(QUEUE, (task) => inbox.emit("task", task));
  /** @returns {Promise<import("amqplib").ConsumeMessage>} */
  const nextTask = async () => (await tasks.next()).value[0];
  return { channel, nextTask };
}

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createChannel();
  await channel.assertQueue(QUEUE, { durable: true });
  for (let number = 1; number <= TASKS; number++) {
    channel.sendToQueue(QUEUE, Buffer.from(`task ${number}`), { persistent: true });
  }
  console.log(`queued ${TASKS} tasks`);

  const slow = await startWorker(connection);
  console.log(`slow worker is stuck on ${(await slow.nextTask()).content}`);

  const fast = await startWorker(connection);
  for (let done = 1; done <= TASKS; done++) {
    const task = await fast.nextTask();
    const note = task.fields.redelivered ? " (redelivered)" : "";
    console.log(`fast worker finished ${task.content}${note}`);
    fast.channel.ack(task);
    if (done === TASKS - 1) {
      console.log("slow worker quits without acknowledging");
      await slow.channel.close();
    }
  }

  await fast.channel.close();
  await channel.deleteQueue(QUEUE);
} finally {
  await connection.close();
}
