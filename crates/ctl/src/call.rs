//! One run of a command: its arguments, and the node that it talks to.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::Method;

use crate::DataDir;
use crate::api::Api;
use crate::failure::{self, UNAVAILABLE, USAGE, fail};
use crate::output::{Format, printable, text};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The options of every command.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "General options")]
pub struct Options {
    #[command(flatten)]
    pub data_dir: DataDir,
    /// A node's management address, in place of the local socket. The login is in the URL, or in
    /// LEVERET_USER and LEVERET_PASSWORD
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The authorities to trust for https, in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "LEVERET_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Do nothing unless the node has this name; `rabbit` stands for any
    #[arg(short, long, global = true, value_name = "NAME[@HOST]")]
    node: Option<String>,
    /// How long to wait for the node, or `infinity` [default: 60]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
    /// Print no banner
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Print no banner and no table headers
    #[arg(short, long, global = true)]
    silent: bool,
    /// Print no table headers
    #[arg(long, global = true)]
    no_table_headers: bool,
    /// How to print the answer [default: table]
    #[arg(long, global = true, ignore_case = true)]
    formatter: Option<Format>,
}

fn parse_timeout(text: &str) -> Result<Duration> {
    match text {
        "infinity" | "-1" => Ok(Duration::from_secs(u32::MAX.into())),
        seconds => leveret_bench::units::parse_seconds(seconds),
    }
}

pub struct Call {
    pub options: Options,
    pub format: Format,
    pub api: Api,
    arguments: ArgMatches,
    node: OnceCell<String>,
}

impl Call {
    pub fn new(arguments: ArgMatches) -> Result<Self> {
        let options = Options::from_arg_matches(&arguments)?;
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let is_typed =
            |id| arguments.value_source(id) == Some(clap::parser::ValueSource::CommandLine);
        let is_https =
            options.url.as_ref().is_some_and(|url| url.to_lowercase().starts_with("https:"));
        if is_typed("ca_file") && !is_https {
            return fail(USAGE, "--ca-file needs an https --url");
        }
        let api = match &options.url {
            Some(_) if is_typed("data_dir") => {
                return fail(USAGE, "--data-dir names one node, and --url or LEVERET_URL another");
            }
            Some(url) => Api::remote(url, options.ca_file.as_deref(), timeout)?,
            None => Api::local(options.data_dir.path()?, timeout),
        };
        let format = options.formatter.unwrap_or(Format::Table);
        Ok(Self { options, format, api, arguments, node: OnceCell::new() })
    }

    pub fn is_quiet(&self) -> bool {
        self.options.quiet
            || self.options.silent
            || matches!(self.format, Format::Json | Format::Csv)
    }

    pub fn has_headers(&self) -> bool {
        !(self.options.silent || self.options.no_table_headers)
    }

    pub fn timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The data directory, for what only a local node allows.
    pub fn local_directory(&self) -> Result<PathBuf> {
        match self.options.url {
            Some(_) => fail(USAGE, "this command works on the node's own machine, without --url"),
            None => self.options.data_dir.path(),
        }
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = self.arguments.try_get_many::<String>(name).ok().flatten();
        values.into_iter().flatten().map(String::as_str)
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// An argument that is required or has a default.
    pub fn arg(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    /// Words separated by spaces or commas.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let words = self.all(name).flat_map(|words| words.split([',', ' ']));
        words.filter(|word| !word.is_empty()).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.arguments.try_get_one(name).is_ok_and(|flag| flag == Some(&true))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.arg(name).parse().or_else(|error| fail(USAGE, format!("bad {name}: {error}")))
    }

    pub fn json(&self, name: &str) -> Result<Value> {
        serde_json::from_slice(crate::without_bom(self.arg(name).as_bytes()))
            .or_else(|error| fail(UNAVAILABLE, format!("Could not parse JSON document: {error}")))
    }

    /// Asks the node for its name, once, and holds it against `--node`.
    pub fn node(&self) -> Result<&str> {
        if let Some(name) = self.node.get() {
            return Ok(name);
        }
        let overview = self.api.send(Method::GET, "overview?columns=node", b"")?;
        let name = text(&overview["node"]).into_owned();
        if let Some(wanted) = self.options.node.as_ref().filter(|wanted| !is_called(&name, wanted))
        {
            let advice = "Choose a node with --data-dir or --url";
            return fail(UNAVAILABLE, format!("this node is {name}, not {wanted}. {advice}"));
        }
        Ok(self.node.get_or_init(|| name))
    }

    /// Replaces each `{name}` with that argument, and `{node}` with the node's name.
    pub fn fill(&self, template: &str) -> Result<String> {
        self.substitute(template, |_, value| Ok(value))
    }

    /// Prints a line of the banner. The command must run whether or not anyone reads it.
    pub fn say(&self, template: &str) -> Result<()> {
        if !self.is_quiet() && !template.is_empty() {
            let _ = writeln!(io::stdout(), "{}", printable(&self.fill(template)?));
        }
        Ok(())
    }

    fn substitute(
        &self,
        template: &str,
        encode: fn(&str, String) -> Result<String>,
    ) -> Result<String> {
        let mut parts = template.split('{');
        let mut filled = String::from(parts.next().unwrap_or_default());
        for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
            let value = match name {
                "node" => self.node()?.into(),
                _ => Vec::from_iter(self.all(name)).join(", "),
            };
            filled.extend([&encode(name, value)?, rest]);
        }
        Ok(filled)
    }

    /// `path` is a template, as for [`Self::fill`].
    pub fn send(&self, method: Method, path: &str, body: &[u8]) -> Result<Value> {
        if self.options.node.is_some() {
            self.node()?;
        }
        // An empty segment would make it the path of something else.
        let path = self.substitute(path, |name, value| match (name, &*value) {
            ("from-exchange", "") => Ok("amq.default".into()),
            (_, "") => fail(USAGE, format!("the {name} must not be empty")),
            _ => Ok(segment(&value)),
        })?;
        self.api.send(method, &path, body)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, b"")
    }

    pub fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.send(Method::PUT, path, body.to_string().as_bytes())
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.send(Method::POST, path, body.to_string().as_bytes())
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.send(Method::DELETE, path, b"")
    }
}

pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Turns "not found" into `None`.
pub fn found(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if failure::status(&error) == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Provisioning tools pass RabbitMQ's default name, `rabbit`, unless told otherwise.
fn is_called(node: &str, wanted: &str) -> bool {
    let (name, host) = node.split_once('@').unwrap_or((node, ""));
    let (wanted_name, wanted_host) = wanted.split_once('@').unwrap_or((wanted, host));
    [name, "rabbit"].contains(&wanted_name) && [host, "localhost"].contains(&wanted_host)
}
