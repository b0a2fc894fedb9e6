//! Exporting and importing definitions.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Context;
use ureq::http::Method;

use super::*;
use crate::api::MAX_DOCUMENT;
use crate::output::json_text;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("export_definitions <file> --format=json",
        "Write users, virtual hosts, policies and topology to a file, or with - to standard output",
        "", export),
    command("import_definitions [file] --format=json",
        "Apply such a file, or standard input, wholly or not at all", "", import),
];

/// The file to use, or `None` for a standard stream.
fn file(call: &Call) -> Result<Option<&str>> {
    match call.arg("format").eq_ignore_ascii_case("json") {
        true => Ok(call.optional("file").filter(|&path| path != "-")),
        false => fail(BAD_DATA, "the only format of definitions is json"),
    }
}

fn export(call: &Call) -> Result<Output> {
    let (path, definitions) = (file(call)?, call.get("definitions")?);
    let Some(path) = path else {
        return Ok(Output::Report(vec![json_text(&definitions)], definitions));
    };
    call.say("Exporting definitions in JSON to a file at \"{file}\" ...")?;
    // It holds password hashes.
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|mut file| writeln!(file, "{}", json_text(&definitions)));
    written.with_context(|| format!("cannot write {path}")).map(|()| Output::Done)
}

fn import(call: &Call) -> Result<Output> {
    let path = file(call)?;
    let source = path.map_or("standard input", |_| "a file at \"{file}\"");
    call.say(&format!("Importing definitions in JSON from {source} ..."))?;
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes);
    let length = match path {
        Some(path) => File::open(path).and_then(|mut file| read(&mut file)),
        None => read(&mut io::stdin()),
    };
    match length {
        Err(error) => {
            return fail(BAD_DATA, format!("cannot read {}: {error}", path.unwrap_or("-")));
        }
        Ok(length) if length as u64 > MAX_DOCUMENT => return fail(BAD_DATA, "it is over 1 GiB"),
        Ok(_) if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
            return fail(BAD_DATA, "the definitions are in UTF-16: save them as UTF-8");
        }
        Ok(_) => {}
    }
    match call.send(Method::POST, "definitions", crate::without_bom(&bytes)) {
        Err(error) if status(&error) == Some(400) => fail(BAD_DATA, error.to_string()),
        Err(error) => Err(error),
        Ok(answer) => {
            let mut lines =
                Vec::from_iter(items(&answer["notices"]).iter().map(|line| text(line).into()));
            lines.extend(
                (!call.is_quiet()).then(|| "Successfully imported the definitions.".into()),
            );
            Ok(Output::Report(lines, json!({"result": "ok", "notices": items(&answer["notices"])})))
        }
    }
}
