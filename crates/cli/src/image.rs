//! `cargo image`: runs `cargo build`, but also accepts `--features guests=a,b`, whose `=` Cargo
//! refuses.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use miette::{Result, miette};

pub fn run(arguments: &[String]) -> Result<()> {
    let error = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--package", "appliance"])
        .args(arguments.iter().map(|argument| plain_features(argument)))
        .exec();
    Err(miette!("cannot run cargo: {error}"))
}

fn plain_features(argument: &str) -> String {
    let plain = |flag| {
        let guests = argument.strip_prefix(flag)?.strip_prefix("guests=")?;
        Some(format!("{flag}{guests}"))
    };
    ["", "--features=", "-F", "-F="].into_iter().find_map(plain).unwrap_or(argument.into())
}
