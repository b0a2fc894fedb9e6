//! `leveret publish` and `leveret consume`.

use std::io::{BufRead, BufReader, Write};

use super::*;

#[test]
fn lines_and_bytes_cross_a_queue_unchanged() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    shell.check(r#"
        $ seq 50000 > in && leveret publish q < in && leveret consume q --until-empty | cmp - in
        $ leveret consume q --until-empty
        $ printf '\357\273\277a\r\n\r\nb' | leveret publish q && leveret consume q -e
        a
        b
        $ printf 'a\nb\0\0' > in && leveret publish q -0 < in && leveret consume q -0 -n 2 | cmp - in
        $ leveret publish q --whole < in && leveret consume q --raw -n 1 | cmp - in
        $ seq 99999 > in && leveret publish q --whole < in && leveret consume q --raw -n 1 | cmp - in
        $ echo a | leveret publish q -H n=7 -H zip=007 --priority 3 --content-type text/plain
    "#);
    let message = client.fetch(get("q")).unwrap();
    assert_eq!(*message.properties.delivery_mode(), Some(2));
    assert_eq!(*message.properties.priority(), Some(3));
    assert_eq!(message.header("n"), Some(AMQPValue::LongLongInt(7)));
    assert_eq!(message.header("zip"), Some(AMQPValue::LongString("007".into())));
}

#[test]
fn publishing_fails_unless_every_message_was_taken() {
    let (server, shell) = start("");
    let limit = table! { "x-max-length" => 2, "x-overflow" => "reject-publish" };
    server.connect().call(durable_with("small", limit));
    shell.check("
        $ seq 3 > in; leveret publish small < in
        leveret: stopped after 3 messages: 0 unroutable, 1 refused
        [1]
        $ yes | leveret publish nowhere
        leveret: stopped after … unroutable, 0 refused…[1]
        $ leveret publish -e nope < in
        leveret: …no exchange 'nope'…[1]
        $ leveret consume nope
        leveret: …no queue 'nope'…[1]
        $ leveret publish q --url amqp://guest:secret@${AMQP_URI#amqp://} 2>&1 | sed s/secret/LEAK/ | grep -o 'LEAK\\|ACCESS_REFUSED'
        ACCESS_REFUSED
    ");
}

#[test]
fn only_what_was_written_is_acknowledged_and_no_more_is_taken_than_asked_for() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    shell.check(
        "
        $ seq 7 | leveret publish q && leveret consume q --count 5 --prefetch 2 | tail -1
        5
    ",
    );
    assert_eq!(client.fetch(get_no_ack("q")).unwrap().label(), "6");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = shell.command("leveret consume q").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    client.await_drained("q", &["7*"]);
}

#[test]
fn a_line_is_passed_on_at_once_and_a_signal_acknowledges_it() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    let mut publisher = shell.command("leveret publish q").stdin(Stdio::piped()).spawn().unwrap();
    let mut consumer =
        shell.command("exec leveret consume q -n 9").stdout(Stdio::piped()).spawn().unwrap();
    publisher.stdin.as_mut().unwrap().write_all(b"first\n\n").unwrap();
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "first");
    shell.check(&format!("$ kill -INT {}", consumer.id()));
    assert!(consumer.wait().unwrap().success() && publisher.wait().unwrap().success());
    assert_eq!(client.ready("q"), 0);
}
