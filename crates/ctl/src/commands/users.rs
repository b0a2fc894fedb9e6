//! Users, their passwords, tags and limits.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest;
use ring::rand::{SecureRandom, SystemRandom};

use super::*;

const USER: &str = "users/{user}";
const LIMITS: &str = "user-limits/{user}";
const MAX_PASSWORD: u64 = 64 * 1024;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("add_user <user> [password] --pre-hashed-password",
        "Create a user; the password may come from standard input",
        "Adding user \"{user}\" ...", add),
    command("delete_user <user>", "Delete a user",
        "Deleting user \"{user}\" ...", |call| done_or_absent(call.delete(USER))),
    command("change_password <user> [password]", "Change a user's password",
        "Changing password for user \"{user}\" ...",
        |call| update(call, json!({"password": password(call)?}))),
    command("clear_password <user>", "Stop a user from logging in with a password",
        "Clearing password for user \"{user}\" ...",
        |call| update(call, json!({"password_hash": ""}))),
    command("authenticate_user <user> [password]", "Check a user's password",
        "Authenticating user \"{user}\" ...", authenticate),
    command("hash_password [password] --hashing-algorithm=sha256",
        "Hash a password for a file of definitions, with sha256 or sha512",
        "Will hash the password", hash),
    command("set_user_tags <user> [tags]...", "Replace a user's tags",
        "Setting tags for user \"{user}\" to [{tags}] ...",
        |call| update(call, json!({"tags": call.list("tags")}))),
    command("list_users", "List users and their tags",
        "Listing users ...", |call| list(call, "users", "user=name tags")),
    command("set_user_limits <user> <definition>",
        "Set max-connections or max-channels, from a JSON object",
        "Setting user limits to \"{definition}\" for user \"{user}\" ...",
        |call| put_limits(call, LIMITS).map(|_| Output::Done)),
    command("clear_user_limits <user> <limit>", "Clear max-connections, max-channels or all",
        "Clearing {limit} limits for user \"{user}\" ...", |call| match call.arg("limit") {
            "all" => clear_limits(call, LIMITS, |_| false),
            _ => done(call.delete("user-limits/{user}/{limit}")),
        }),
    command("list_user_limits --user=guest --global", "Show the limits of one user, or of all",
        "Listing user limits ...", |call| list_limits(call, LIMITS, "user limits=value"))
        .if_missing(UNAVAILABLE),
];

/// The argument, or else a line of standard input, which a terminal does not echo.
fn password(call: &Call) -> Result<String> {
    let password = match call.optional("password") {
        Some(password) => return Ok(password.into()),
        None if io::stdin().is_terminal() => rpassword::prompt_password("Password: ")?,
        None => {
            let line = io::stdin().lock().take(MAX_PASSWORD).lines().next().transpose();
            line.context("cannot read the password")?.unwrap_or_default()
        }
    };
    match password.trim_start_matches('\u{feff}') {
        "" => fail(BAD_DATA, "Password is not provided via argument or stdin"),
        _ if password.len() as u64 == MAX_PASSWORD => fail(BAD_DATA, "the password is too long"),
        password => Ok(password.into()),
    }
}

fn add(call: &Call) -> Result<Output> {
    let field = if call.flag("pre-hashed-password") { "password_hash" } else { "password" };
    let user = json!({field: password(call)?, "tags": []});
    if found(call.get(USER))?.is_some() {
        return fail(SOFTWARE, call.fill("User \"{user}\" already exists")?);
    }
    call.put(USER, user)?;
    Ok(Output::Remark(
        "Done. The user has no permissions until set_permissions grants some.".into(),
    ))
}

/// The API would create a missing user, and replaces the tags and the password together.
fn update(call: &Call, mut change: Value) -> Result<Output> {
    let mut user = call.get(USER)?;
    let kept = match change.get("tags") {
        Some(_) => &["password_hash", "hashing_algorithm"][..],
        None => &["tags"],
    };
    kept.iter().for_each(|field| change[field] = user[field].take());
    done(call.put(USER, change))
}

fn authenticate(call: &Call) -> Result<Output> {
    let answer = call.post("users/{user}/authenticate", json!({"password": password(call)?}));
    match found(answer)? {
        Some(answer) if answer["valid"] == true => message(call, "Success"),
        _ => fail(
            BAD_DATA,
            call.fill("failed to authenticate user \"{user}\": invalid credentials")?,
        ),
    }
}

/// Needs no node, so that definitions can be written before the first start.
fn hash(call: &Call) -> Result<Output> {
    let algorithm = match &*call.arg("hashing-algorithm").to_ascii_lowercase().replace('-', "") {
        "sha256" => &digest::SHA256,
        "sha512" => &digest::SHA512,
        _ => return fail(USAGE, "the hashing algorithm must be sha256 or sha512"),
    };
    let mut salt = [0; 4];
    SystemRandom::new().fill(&mut salt).ok().context("the system gave no random bytes")?;
    let hash = digest::digest(algorithm, &[&salt, password(call)?.as_bytes()].concat());
    Ok(value(&BASE64_STANDARD.encode([&salt, hash.as_ref()].concat())))
}
