// Calls a server through a queue, and gets its answers by direct reply-to.

import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { connect } from "amqplib";

const QUEUE = "example.rpc";
// Not a real queue: the broker hands replies straight to the channel that made the request.
const REPLY_TO = "amq.rabbitmq.reply-to";

const connection = await connect(process.env.AMQP_URL ?? "amqp://localhost");
try {
  const server = await connection.createChannel();
  await server.assertQueue(QUEUE, { durable: true });
  await server.consume(QUEUE, (request) => {
    if (!request) return;
    const number = Number(request.content.toString());
    console.log(`server is squaring ${number}`);
    const { replyTo, correlationId } = request.properties;
    if (replyTo) server.sendToQueue(replyTo, Buffer.from(`${number ** 2}`), { correlationId });
    server.ack(request);
  });

  const client = await connection.createChannel();
  const answers = new EventEmitter();
  await client.consume(
    REPLY_TO,
    (reply) => reply && answers.emit(`${reply.properties.correlationId}`, reply.content),
    { noAck: true },
  );
  for (const number of [3, 12]) {
    const correlationId = randomUUID();
    client.sendToQueue(QUEUE, Buffer.from(`${number}`), { replyTo: REPLY_TO, correlationId });
    const [answer] = await once(answers, correlationId);
    console.log(`client got square(${number}) = ${answer}`);
  }

  await server.close();
  await client.deleteQueue(QUEUE);
} finally {
  await connection.close();
}
