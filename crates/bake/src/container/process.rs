//! A container's process: the image's configuration, overridden by the guest's keys as Docker's
//! options override it.

use std::time::Duration;

use hardtack_init::config::{self as init, Process};
use hardtack_oci::RunConfig;
use hardtack_types::MIB;
use rustix::fs::FileType;

use super::user::User;
use super::{FileSystem, volume_of};
use crate::Result;
use crate::config::container::{Container, Probe};
use crate::error::{SourceSpan, Spanned};

/// Docker's defaults.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// As much of a script's first line as Linux reads.
const SHEBANG_LEN: u64 = 256;
const ACCOUNTS_LEN: u64 = 16 * MIB;
/// Linux's signals on x86, from number 1 on.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
/// The real-time signals, as glibc and Docker number them.
const RTMIN: i32 = 34;
const RTMAX: i32 = 64;

pub fn plan(
    hostname: &str,
    container: &Container,
    image: &RunConfig,
    root: &FileSystem,
) -> Result<Process> {
    let Container { entrypoint, command, .. } = container;
    let user = container.user.as_ref().map_or(&image.user, |user| &user.value);
    let [passwd, group] = ["/etc/passwd", "/etc/group"].map(|path| root.text(path, ACCOUNTS_LEN));
    let User { uid, gid, groups, home } = User::find(user, &passwd?, &group?).map_err(|cause| {
        let span = &container.user.as_ref().unwrap_or(&container.image).span;
        span.error(
            cause,
            "set `user` to a name that the image has, or to numbers such as \"999:999\"",
        )
    })?;

    let defaults = [("PATH", PATH), ("HOSTNAME", hostname), ("HOME", &home)];
    let from_image = image.env.iter().filter_map(|variable| variable.split_once('='));
    let from_guest = container.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let variables = defaults.into_iter().chain(from_image).chain(from_guest);
    let variables = std::collections::BTreeMap::from_iter(variables);

    // The image's arguments are for its own entrypoint.
    let arguments = if entrypoint.is_some() { &[][..] } else { &image.cmd };
    let start = match entrypoint.as_ref().map_or(&image.entrypoint[..], |words| &words.value) {
        // One empty word is Docker's way to clear an entrypoint.
        [word] if word.is_empty() => &[],
        words => words,
    };
    let process = Process {
        command: [start, command.as_ref().map_or(arguments, |words| &words.value)].concat(),
        env: variables.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        workdir: match container.workdir.as_ref().unwrap_or(&image.workdir) {
            path if path.starts_with('/') => path.clone(),
            relative => format!("/{relative}"),
        },
        uid,
        gid,
        groups,
    };
    let chosen_by =
        entrypoint.as_ref().or(command.as_ref().filter(|_| image.entrypoint.is_empty()));
    let span = chosen_by.map_or(&container.image.span, |words| &words.span);
    let nothing = || span.error("the container has no command to run", "add `command`");
    check_program(process.command.first().ok_or_else(nothing)?, container, &process, root, span)?;
    Ok(process)
}

pub fn probe(
    container: &Container,
    image: &RunConfig,
    process: &Process,
    root: &FileSystem,
) -> Result<Option<init::Probe>> {
    let Some(Spanned { value: probe, span }) = &container.probe else { return Ok(None) };
    let (command, timeout) = match (probe, &image.healthcheck) {
        (Probe::Port(port), _) => return Ok(Some(init::Probe::Port(*port))),
        (Probe::Command(command), _) => (command, None),
        (Probe::Healthcheck, Some(check)) if !check.command.is_empty() => {
            (&check.command, check.timeout)
        }
        (Probe::Healthcheck, _) => {
            let remedy = "write ready = { port = 80 } or ready = { command = [\"...\"] }";
            return Err(span.error("the image has no health check", remedy));
        }
    };
    check_program(&command[0], container, process, root, span)?;
    Ok(Some(init::Probe::Command(command.clone(), timeout.unwrap_or(PROBE_TIMEOUT))))
}

/// Refuses a program that cannot be run. What a volume will hold is not known.
fn check_program(
    name: &str,
    container: &Container,
    process: &Process,
    root: &FileSystem,
    span: &SourceSpan,
) -> Result<()> {
    let candidates = process.candidates(name);
    if candidates.iter().any(|path| volume_of(container, path).is_some()) {
        return Ok(());
    }
    let is_program = |path: &&String| {
        let mode = root.index.stat(path).map_or(0, |stat| stat.mode);
        FileType::from_raw_mode(mode).is_file() && mode & 0o111 != 0
    };
    let Some(path) = candidates.iter().find(is_program) else {
        let remedy = "name a program that the image or `files` has, with its executable bit set";
        return Err(span.error(format!("the container has no program {name:?}"), remedy));
    };
    let start = root.text(path, SHEBANG_LEN)?;
    let first_line = start.split('\n').next().unwrap_or_default();
    if first_line.starts_with("\u{feff}#!")
        || first_line.starts_with("#!") && first_line.ends_with('\r')
    {
        let cause =
            format!("the script {path:?} has CRLF or a byte-order mark, which Linux refuses");
        return Err(span.error(cause, "save it with LF, as UTF-8 without the mark"));
    }
    let interpreter = first_line.strip_prefix("#!").and_then(|line| line.split_whitespace().next());
    match interpreter.filter(|path| path.starts_with('/') && volume_of(container, path).is_none()) {
        Some(missing) if root.index.stat(missing).is_none() => {
            let cause = format!("the script {path:?} needs {missing:?}, which the image lacks");
            Err(span.error(cause, "use an image that has it"))
        }
        _ => Ok(()),
    }
}

pub fn stop_signal(image: &RunConfig, span: &SourceSpan) -> Result<u32> {
    signal(&image.stop_signal).ok_or_else(|| {
        let cause = format!("the image's stop signal {:?} is no signal", image.stop_signal);
        span.error(cause, "correct its STOPSIGNAL")
    })
}

/// The number of a signal, which is `SIGTERM` if the `name` is empty.
fn signal(name: &str) -> Option<u32> {
    let name = if name.is_empty() { "TERM".into() } else { name.to_ascii_uppercase() };
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let real_time = |prefix, base: i32| match name.strip_prefix(prefix)? {
        "" => Some(base),
        offset => base.checked_add(offset.parse().ok()?),
    };
    let named = (1..).zip(SIGNALS.split(' ')).find(|&(_, known)| known == name);
    let number = (named.map(|(number, _)| number).or(name.parse().ok()))
        .or(real_time("RTMIN", RTMIN))
        .or(real_time("RTMAX", RTMAX));
    number.filter(|number| (1..=RTMAX).contains(number)).map(i32::cast_unsigned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_have_names_and_numbers() {
        let names = ["", "SIGQUIT", "int", "9", "SIGWINCH", "SIGSYS", "SIGRTMIN+3", "RTMAX-1"];
        assert_eq!(names.map(signal), [15, 3, 2, 9, 28, 31, 37, 63].map(Some));
        assert_eq!(["0", "65", "SIG", "RTMAX+1", "HALT"].map(signal), [None; 5]);
    }
}
