// Learns from the broker that messages are safe, or that no queue took them.

import { connect } from "amqplib";

const QUEUE = "example.confirms";

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(QUEUE, { durable: true });

  for (const number of [1, 2, 3]) {
    channel.sendToQueue(QUEUE, Buffer.from(`order ${number}`), { persistent: true });
    // Resolves once the message is on disk, or rejects. Wait once for a batch to go faster.
    await channel.waitForConfirms();
    console.log(`confirmed: order ${number}`);
  }

  // Without `mandatory`, a message that reaches no queue is dropped and confirmed.
  channel.on("return", ({ content }) => console.log(`returned as unroutable: ${content}`));
  channel.sendToQueue("example.nowhere", Buffer.from("order 4"), { mandatory: true });
  await channel.waitForConfirms();

  const { messageCount } = await channel.deleteQueue(QUEUE);
  console.log(`the queue held ${messageCount} messages`);
} finally {
  await connection.close();
}
