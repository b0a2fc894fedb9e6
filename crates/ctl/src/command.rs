//! A row of the table of commands, and the grammar that its usage line gives it.

use anyhow::Result;
use clap::{Arg, ArgAction};

use crate::call::{Call, found};
use crate::failure::{self, BAD_DATA, NO_USER, fail};
use crate::output::Output;

pub struct Command {
    /// The name, then any of `<required>`, `[optional]`, `<many>...`, `[many]...`, `--flag`,
    /// `-f/--flag`, `--option=`, `--option=default` and `-p`, the virtual host.
    usage: &'static str,
    about: &'static str,
    /// A template for [`Call::fill`], or empty.
    pub banner: &'static str,
    run: fn(&Call) -> Result<Output>,
    code_if_missing: Option<u8>,
}

pub const fn command(
    usage: &'static str,
    about: &'static str,
    banner: &'static str,
    run: fn(&Call) -> Result<Output>,
) -> Command {
    Command { usage, about, banner, run, code_if_missing: None }
}

impl Command {
    /// For the commands on which RabbitMQ departs from its usual exit code for a missing object.
    pub const fn if_missing(self, code: u8) -> Self {
        Self { code_if_missing: Some(code), ..self }
    }

    pub fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    pub fn takes_secret(&self) -> bool {
        self.usage.contains("[password]")
    }

    pub fn grammar(&self) -> clap::Command {
        let arguments = self.usage.split_whitespace().skip(1).map(argument);
        clap::Command::new(self.name()).about(self.about).args(arguments)
    }

    pub fn run(&self, call: &Call) -> Result<Output> {
        (self.run)(call).or_else(|error| match failure::status(&error) {
            Some(400 | 404) => self.name_what_is_missing(call, error),
            _ => Err(error),
        })
    }

    /// The API's "Not Found" does not say which part of a path is wrong.
    fn name_what_is_missing(&self, call: &Call, error: anyhow::Error) -> Result<Output> {
        let lacks =
            |name, path| call.optional(name).is_some() && matches!(found(call.get(path)), Ok(None));
        let is_creating = self.name().starts_with("add_") && failure::status(&error) == Some(400);
        let (code, template) = if is_creating {
            return Err(error);
        } else if lacks("vhost", "vhosts/{vhost}") {
            (BAD_DATA, "Virtual host '{vhost}' does not exist".into())
        } else if lacks("user", "users/{user}") {
            (NO_USER, "User \"{user}\" does not exist".into())
        } else if failure::status(&error) != Some(404) {
            return Err(error);
        } else if lacks("queue", "queues/{vhost}/{queue}") {
            (BAD_DATA, "Queue '{queue}' does not exist in vhost '{vhost}'".into())
        } else if lacks("from-exchange", "exchanges/{vhost}/{from-exchange}") {
            (BAD_DATA, "Exchange '{from-exchange}' does not exist in vhost '{vhost}'".into())
        } else if self.usage.contains("<name>") {
            (BAD_DATA, String::from("Parameter or policy \"{name}\" does not exist"))
        } else {
            return Err(error);
        };
        fail(self.code_if_missing.unwrap_or(code), call.fill(&template)?)
    }
}

fn argument(word: &'static str) -> Arg {
    if word == "-p" {
        return argument("-p/--vhost=/");
    }
    let Some((short, option)) = word.split_once("--") else {
        let action = if word.ends_with("...") { ArgAction::Append } else { ArgAction::Set };
        let name = word.trim_matches(['<', '>', '[', ']', '.']);
        return Arg::new(name)
            .required(word.starts_with('<'))
            .action(action)
            .allow_negative_numbers(true);
    };
    let (name, default) =
        option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
    let argument = Arg::new(name).long(name).short(short.chars().nth(1));
    match default {
        None => argument.action(ArgAction::SetTrue),
        Some("") => argument.allow_negative_numbers(true),
        Some(default) => argument.allow_negative_numbers(true).default_value(default),
    }
}
