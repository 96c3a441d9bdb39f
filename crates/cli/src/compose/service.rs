//! One service as a guest: its image, process, environment, limits and restart policy.

use std::collections::HashSet;

use hardtack_bake::Size;
use hardtack_manifest::limit;
use miette::{IntoDiagnostic, Result};

use super::dotenv::{self, Env, Format};
use super::field::{Field, MERGE_FIRST};
use super::mounts::{self, Partitions};
use super::order::{self, Order};
use super::ports::{self, Forward};
use super::render::Toml;

const MIB: u64 = 1 << 20;
/// A container's limit leaves out the kernel, which a guest's memory must hold too.
const MIN_MEMORY: u64 = 128 * MIB;

pub struct Guest<'a> {
    pub name: &'a str,
    /// All of its keys but `forward`.
    pub keys: Vec<(&'static str, Toml)>,
    pub forwards: Vec<Forward<'a>>,
    pub notes: Vec<String>,
}

pub fn read<'a>(
    name: &'a str,
    service: &Field<'a>,
    root: &Field<'a>,
    order: &Order,
    partitions: &mut Partitions,
) -> Result<Guest<'a>> {
    check_name(name, service)?;
    let container = container(name, service)?;
    let (files, volumes) = mounts::read(name, service, root, partitions)?;
    let (restart, max_restarts) = restart(service)?;
    let has_net = has_net(service)?;
    let keys = [
        ("container", Some(container.into())),
        ("entrypoint", words(service, "entrypoint")?),
        ("command", command(service)?),
        ("user", service.text_of("user")?.map(Toml::from)),
        ("workdir", service.text_of("working_dir")?.map(Toml::from)),
        ("memory", memory(service)?),
        ("cpus", cpus(service)?),
        ("net", (!has_net).then_some(Toml::Boolean(false))),
        ("after", order::after(order, service)?),
        ("ready", order::ready(order, service)?),
        ("restart", Some(restart.into())),
        ("max_restarts", max_restarts.map(Toml::Integer)),
        ("env", Toml::table(env(service)?).unless_empty()),
        ("files", files.unless_empty()),
        ("volumes", volumes.unless_empty()),
    ];
    let keys = keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let forwards = if has_net { ports::read(service)? } else { Vec::new() };
    service.leave_out_unread();
    Ok(Guest { name, keys, forwards, notes: service.project.notes.take() })
}

/// A bad name is refused and not mended, since other services find this one by it.
fn check_name(name: &str, service: &Field) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && name.len() <= limit::NAME {
        return Ok(());
    }
    let remedy = format!(
        "rename it, with up to {} ASCII letters, digits, `-`, `_` and `.`, \
         the first a letter or digit",
        limit::NAME
    );
    Err(service.error("has a name that a guest cannot have", remedy))
}

fn container(name: &str, service: &Field) -> Result<String> {
    if let Some(platform) = service.get("platform")?
        && !["linux", "linux/amd64", "linux/x86_64"].contains(&&*platform.text()?)
    {
        platform.leave_out("guests are linux/amd64");
    }
    let image = service.text_of("image")?;
    let Some(build) = service.get("build")? else {
        let extends = service.get("extends")?.is_some();
        let remedy =
            if extends { MERGE_FIRST } else { "add one, or set the variable that names it" };
        return image.ok_or_else(|| service.error("has no `image`", remedy));
    };
    let project = service.project;
    let file =
        project.paths.rebase(&project.file.file_name().unwrap_or_default().to_string_lossy())?;
    // Compose tags an unnamed image PROJECT-SERVICE.
    let tag = image.clone().unwrap_or(format!("appliance-{}", name.to_lowercase()));
    let (file, tag) =
        (shlex::try_quote(&file).into_diagnostic()?, shlex::try_quote(&tag).into_diagnostic()?);
    let save = format!(
        "in the appliance's folder, run `docker compose -f {file} -p appliance build {name} && \
         docker save -o {name}.tar {tag}`"
    );
    let archive = format!("docker-archive:{name}.tar");
    match image {
        Some(_) => build.leave_out(format!(
            "if no registry has the image, write container = \"{archive}\" and, {save}"
        )),
        None => build.leave_out(save),
    }
    Ok(image.unwrap_or(archive))
}

/// Docker takes an empty `command` for none, while the builder would drop the image's.
fn command(service: &Field) -> Result<Option<Toml>> {
    let Some(words) = words(service, "command")? else { return Ok(None) };
    let words = words.unless_empty();
    if words.is_none() {
        service.require("command")?.leave_out("it is empty, and Docker then ignores it");
    }
    Ok(words)
}

/// A command, as a list or as a string that is split like a shell's words.
fn words(service: &Field, key: &str) -> Result<Option<Toml>> {
    let Some(field) = service.get(key)? else { return Ok(None) };
    if field.is_list() {
        let words = field.items().iter().map(Field::text).collect::<Result<Vec<_>>>()?;
        return Ok(Some(Toml::list(words)));
    }
    // Compose's commands have no comments, so `#` passes through as a NUL, which no text holds.
    let Some(words) = shlex::split(&field.text()?.replace('#', "\0")) else {
        return Err(field.error("ends inside a quote or an escape", "close it, or write a list"));
    };
    if let Some(word) =
        words.iter().find(|word| ["&&", "||", "|", ";", ">"].contains(&word.as_str()))
    {
        field.note(format!(
            "has `{word}` as a plain argument: no shell runs it, unless it names one"
        ));
    }
    Ok(Some(Toml::list(words.iter().map(|word| word.replace('\0', "#")))))
}

fn env(service: &Field) -> Result<Env> {
    let mut env = Env::new();
    for file in service.list("env_file")? {
        read_env_file(&file, &mut env)?;
    }
    let Some(environment) = service.get("environment")? else { return Ok(env) };
    // A name that is listed but unset hides the value of an env file.
    let mut unset = HashSet::new();
    let mut set = |field: &Field, name: &str, value: Option<String>| {
        if name.is_empty() || name.contains(['=', '\0']) {
            let remedy = "write `NAME: VALUE` in a map, or `- NAME=VALUE` in a list";
            return Err(field.error(format!("names the variable {name:?}"), remedy));
        }
        let variables = &service.project.variables;
        if let Some(value) = value.map_or_else(|| variables.get(name), |value| Ok(Some(value)))? {
            unset.remove(name);
            env.insert(name.into(), value);
        } else {
            unset.insert(name.to_owned());
            field.leave_out(format!("the variable {name} is not set"));
        }
        Ok(())
    };
    if environment.is_list() {
        for item in environment.items() {
            let text = item.text()?;
            match text.split_once('=') {
                Some((name, value)) => set(&item, name, Some(value.into()))?,
                None => set(&item, &text, None)?,
            }
        }
    } else {
        for (name, value) in environment.entries()? {
            set(&value, name, (!value.is_null()).then(|| value.text()).transpose()?)?;
        }
    }
    env.retain(|name, _| !unset.contains(name));
    Ok(env)
}

fn read_env_file(item: &Field, env: &mut Env) -> Result<()> {
    let (typed, is_required, format) = if item.is_map() {
        (item.require("path")?.text()?, item.flag("required")?, item.text_of("format")?)
    } else {
        (item.text()?, None, None)
    };
    let format = match format.as_deref() {
        None => Format::Compose,
        Some("raw") => Format::Raw,
        Some(other) => return Err(item.error(format!("has the format {other:?}"), "write raw")),
    };
    let path = item.project.paths.resolve(&typed);
    if path.exists() {
        dotenv::read(&path, format, &item.project.variables, env)?;
        item.note(format!("was copied: the appliance file has the values of {typed}"));
    } else if is_required == Some(false) {
        item.leave_out(format!("{typed} does not exist"));
    } else {
        let cause = format!("names {typed:?}, which does not exist");
        return Err(item.error(cause, "create it, or add `required: false`"));
    }
    Ok(())
}

fn has_net(service: &Field) -> Result<bool> {
    let Some(mode) = service.get("network_mode")? else { return Ok(true) };
    match mode.text()?.as_str() {
        "none" => return Ok(false),
        "bridge" | "default" => {}
        _ => mode.leave_out("a guest has its own address, so list its public ports in `forward`"),
    }
    Ok(true)
}

/// A resource's limit under `deploy`, or else at the service's own `key`.
fn resource<'a>(service: &Field<'a>, name: &str, key: &str) -> Result<Option<Field<'a>>> {
    let limit = service.find(&["deploy", "resources", "limits", name])?;
    limit.map_or_else(|| service.get(key), |limit| Ok(Some(limit)))
}

/// A decimal `number` of `unit`s, rounded up.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(unit.into())?.div_ceil(divisor).try_into().ok()
}

fn memory(service: &Field) -> Result<Option<Toml>> {
    let Some(field) = resource(service, "memory", "mem_limit")? else { return Ok(None) };
    let text = field.text()?;
    let lower = text.to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let unit = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit);
    let bytes = power.and_then(|power| scale(number.trim(), 1 << (10 * power)));
    let Some(bytes) = bytes.filter(|&bytes| bytes <= limit::MEMORY) else {
        let remedy = format!("write a size such as 512m, up to {}", Size(limit::MEMORY));
        return Err(field.invalid(&text, remedy));
    };
    if bytes == 0 {
        field.leave_out("a guest's memory always has a limit");
        return Ok(None);
    }
    if bytes < MIN_MEMORY {
        field.note(format!("became {}, to leave room for the guest's kernel", Size(MIN_MEMORY)));
    }
    let mib = bytes.max(MIN_MEMORY).div_ceil(MIB);
    Ok(Some(if mib % 1024 == 0 { format!("{}G", mib / 1024) } else { format!("{mib}M") }.into()))
}

fn cpus(service: &Field) -> Result<Option<Toml>> {
    let Some(field) = resource(service, "cpus", "cpus")? else { return Ok(None) };
    let text = field.text()?;
    let cpus = scale(&text, 1).and_then(|cpus| u16::try_from(cpus).ok());
    let Some(cpus) = cpus.filter(|&cpus| usize::from(cpus) <= limit::CPUS) else {
        return Err(field.invalid(&text, format!("write a number up to {}", limit::CPUS)));
    };
    let cpus = cpus.max(1);
    if text.parse() != Ok(f64::from(cpus)) {
        field.note(format!("became {cpus}, as a guest has whole virtual CPUs"));
    }
    Ok(Some(Toml::Integer(cpus)))
}

/// The guest's `restart` and `max_restarts`.
fn restart(service: &Field) -> Result<(&'static str, Option<u16>)> {
    let (field, condition, attempts) =
        if let Some(policy) = service.find(&["deploy", "restart_policy"])? {
            let condition = policy.text_of("condition")?.unwrap_or("any".into());
            (policy.clone(), condition, policy.text_of("max_attempts")?)
        } else if let Some(field) = service.get("restart")? {
            let text = field.text()?;
            let mut parts = text.splitn(2, ':').map(String::from);
            (field, parts.next().unwrap_or_default(), parts.next())
        } else {
            return Ok(("never", None));
        };
    let restart = match condition.as_str() {
        "" | "no" | "none" | "false" => return Ok(("never", None)),
        "always" | "unless-stopped" | "any" => "always",
        "on-failure" => "on-failure",
        other => return Err(field.invalid(other, "write no, always, on-failure or unless-stopped")),
    };
    let count = |text: String| {
        let cause = format!("cannot have {text:?} attempts");
        text.parse().map_err(|_| field.error(cause, format!("write a number up to {}", u16::MAX)))
    };
    // To Docker, 0 attempts means no limit.
    Ok((restart, attempts.map(count).transpose()?.filter(|&count| count != 0)))
}
