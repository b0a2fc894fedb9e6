// Sends one message through a queue and receives it.

import { connect } from "amqplib";

const QUEUE = "example.simple";

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const channel = await connection.createChannel();
  await channel.assertQueue(QUEUE, { durable: true });

  channel.sendToQueue(QUEUE, Buffer.from("Hello, world!"));
  console.log("sent: Hello, world!");

  /** @type {import("amqplib").ConsumeMessage | null} */
  const message = await new Promise((resolve, reject) => {
    channel.consume(QUEUE, resolve, { noAck: true }).catch(reject);
  });
  console.log(`received: ${message?.content}`);

  await channel.deleteQueue(QUEUE);
} finally {
  await connection.close();
}
