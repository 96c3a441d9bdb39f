//! The Linux system calls that the init makes. An error is a sentence for the console.

#![expect(unsafe_code, reason = "makes system calls")]

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::time::Duration;
use core::{fmt, ptr};

use linux_raw_sys::general::*;
use linux_raw_sys::{errno, ioctl, net};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub type Result<T = ()> = core::result::Result<T, String>;

/// Prints a line on the console.
macro_rules! say {
    ($($argument:tt)*) => {
        _ = $crate::run::sys::File::console()
            .write(alloc::format!("init: {}\n", format_args!($($argument)*)).as_bytes())
    };
}
pub(crate) use say;

#[derive(Clone, Copy, PartialEq)]
pub struct Errno(pub u32);

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            errno::ENOENT => "no such file or folder",
            errno::EPERM | errno::EACCES => "permission denied",
            errno::EIO => "input/output error",
            errno::ENOEXEC => "it is not a program for this CPU, nor a script that starts with #!",
            errno::ENOMEM | errno::ENOSPC => "out of memory or of space",
            errno::ENODEV => "the kernel has no driver for it",
            errno::ENOTDIR => "it is not a folder",
            errno::EBUSY => "it is in use",
            errno::EINVAL => "invalid argument",
            other => return write!(f, "error {other}"),
        })
    }
}

fn cannot(what: impl fmt::Display) -> impl FnOnce(Errno) -> String {
    move |errno| format!("cannot {what}: {errno}")
}

/// An argument of a system call.
trait Argument {
    fn register(&self) -> u64;
}

macro_rules! arguments {
    ($($type:ty: |$it:ident| $value:expr;)*) => {
        $(impl Argument for $type {
            fn register(&self) -> u64 {
                let $it = self;
                $value
            }
        })*
    };
}

arguments! {
    u32: |it| (*it).into();
    u64: |it| *it;
    usize: |it| *it as u64;
    i32: |it| i64::from(*it).cast_unsigned();
    CString: |it| it.as_ptr().register();
}

impl<T> Argument for *const T {
    fn register(&self) -> u64 {
        self.expose_provenance() as u64
    }
}

impl<T> Argument for *mut T {
    fn register(&self) -> u64 {
        self.expose_provenance() as u64
    }
}

/// # Safety
/// The call must touch only memory that its arguments own, as its manual page describes.
unsafe fn raw(number: u32, arguments: &[&dyn Argument]) -> core::result::Result<usize, Errno> {
    let argument = |n: usize| arguments.get(n).map_or(0, |argument| argument.register());
    let result: isize;
    // SAFETY: the caller's promise.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") u64::from(number) => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    usize::try_from(result).map_err(|_| Errno(u32::try_from(-result).unwrap_or(errno::EINVAL)))
}

macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        // SAFETY: each use in this file passes strings that end in a zero, and pointers to buffers
        // of the size that the call takes, all of which outlive it.
        unsafe { raw($number, &[$(&$argument),*]) }
    };
}

/// The builder lets no zero byte into a path or a word.
fn c(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// An open file or socket.
pub struct File(usize);

impl Drop for File {
    fn drop(&mut self) {
        _ = syscall!(__NR_close, self.0);
    }
}

/// What the init needs of a file's status.
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl File {
    pub fn console() -> core::mem::ManuallyDrop<Self> {
        core::mem::ManuallyDrop::new(Self(1))
    }

    pub fn open(path: &str, flags: u32) -> Result<Self> {
        let fd = syscall!(__NR_open, c(path), flags | O_CLOEXEC, 0o644);
        fd.map(Self).map_err(cannot(format_args!("open {path}")))
    }

    /// A socket on which these signals arrive. All signals are blocked from now on.
    pub fn signals(signals: &[u32]) -> Result<Self> {
        let mask: u64 = signals.iter().map(|signal| 1 << (signal - 1)).sum();
        set_signal_mask(u64::MAX);
        let fd = syscall!(__NR_signalfd4, -1, &raw const mask, 8, O_CLOEXEC | O_NONBLOCK);
        fd.map(Self).map_err(cannot("take signals"))
    }

    /// A UDP socket on `port` of one NIC, which may broadcast and never waits.
    pub fn udp(nic: &str, port: u16) -> Result<Self> {
        let open = || {
            let kind = net::SOCK_DGRAM | O_CLOEXEC | O_NONBLOCK;
            let (socket, on) = (Self(syscall!(__NR_socket, net::AF_INET, kind)?), 1);
            let (fd, address) = (socket.0, SocketAddress::new([0; 4], port));
            syscall!(__NR_setsockopt, fd, net::SOL_SOCKET, net::SO_BROADCAST, &raw const on, 4)?;
            syscall!(
                __NR_setsockopt,
                fd,
                net::SOL_SOCKET,
                net::SO_BINDTODEVICE,
                c(nic),
                nic.len()
            )?;
            syscall!(__NR_bind, fd, &raw const address, size_of_val(&address)).map(|_| socket)
        };
        open().map_err(cannot(format_args!("open a socket on {nic}")))
    }

    pub fn send_to(&self, bytes: &[u8], to: SocketAddress) -> Result {
        let len = size_of_val(&to);
        let sent =
            syscall!(__NR_sendto, self.0, bytes.as_ptr(), bytes.len(), 0, &raw const to, len);
        sent.map(drop).map_err(cannot("send"))
    }

    /// The bytes that one read gives.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = syscall!(__NR_read, self.0, buffer.as_mut_ptr(), buffer.len());
        Ok(&buffer[..len.map_err(cannot("read"))?])
    }

    pub fn write(&self, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            let len = syscall!(__NR_write, self.0, bytes.as_ptr(), bytes.len());
            bytes = &bytes[len.map_err(cannot("write"))?..];
        }
        Ok(())
    }

    /// Fills `buffer` from a block device.
    pub fn read_at(&self, buffer: &mut [u8], at: u64) -> Result {
        let len = syscall!(__NR_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), at);
        let whole =
            len.and_then(|len| (len == buffer.len()).then_some(()).ok_or(Errno(errno::EIO)));
        whole.map_err(cannot(format_args!("read at byte {at}")))
    }

    /// Writes to a block device, and waits until that is durable.
    pub fn write_durably(&self, bytes: &[u8], at: u64) -> Result {
        syscall!(__NR_lseek, self.0, at, SEEK_SET).map_err(cannot("seek"))?;
        self.write(bytes)?;
        syscall!(__NR_fsync, self.0).map(drop).map_err(cannot("flush"))
    }

    pub fn len(&self) -> Result<u64> {
        syscall!(__NR_lseek, self.0, 0, SEEK_END).map(|len| len as u64).map_err(cannot("seek"))
    }

    /// Waits until a terminal has sent all that was written.
    pub fn drain(&self) -> Result {
        syscall!(__NR_ioctl, self.0, ioctl::TCSBRK, 1).map(drop).map_err(cannot("drain"))
    }

    pub fn set_watchdog_timeout(&self, seconds: u32) -> Result {
        let mut seconds = seconds;
        let set = syscall!(__NR_ioctl, self.0, ioctl::WDIOC_SETTIMEOUT, &raw mut seconds);
        set.map(drop).map_err(cannot("set the watchdog"))
    }

    pub fn load_module(&self) -> Result {
        syscall!(__NR_finit_module, self.0, c(""), 0).map(drop).map_err(cannot("load it"))
    }

    /// The time of a PTP clock.
    pub fn clock(&self) -> Result<Duration> {
        const CLOCKFD: usize = 3;
        time(!self.0 << 3 | CLOCKFD)
    }

    /// A request of netdevice(7), with `value` at the start of its union. Returns that union.
    pub fn interface(&self, nic: &str, request: Interface, value: &[u8]) -> Result<[u8; 24]> {
        let mut ifreq = [0; 40];
        ifreq[..nic.len()].copy_from_slice(nic.as_bytes());
        ifreq[16..][..value.len()].copy_from_slice(value);
        syscall!(__NR_ioctl, self.0, request as u32, ifreq.as_mut_ptr())
            .map_err(cannot(format_args!("configure {nic}")))?;
        Ok(*ifreq.last_chunk().expect("the union follows the name"))
    }

    /// Adds a default route by `router`, which need not be in the NIC's subnet.
    pub fn add_default_route(&self, nic: &str, router: [u8; 4], metric: u16) -> Result {
        const UP: u16 = 1;
        const GATEWAY: u16 = 2;
        const HOST: u16 = 4;
        let name = c(nic);
        for (to, mask, via, flags) in
            [(router, [255; 4], [0; 4], UP | HOST), ([0; 4], [0; 4], router, UP | GATEWAY)]
        {
            // A `struct rtentry`, whose metric counts from one.
            let mut entry = [0; 120];
            let addresses = [to, via, mask].map(|address| SocketAddress::new(address, 0));
            entry[8..56].copy_from_slice(addresses.as_bytes());
            entry[56..58].copy_from_slice(flags.as_bytes());
            entry[80..82].copy_from_slice((metric + 1).as_bytes());
            entry[88..96].copy_from_slice(name.register().as_bytes());
            match syscall!(__NR_ioctl, self.0, ioctl::SIOCADDRT, entry.as_ptr()) {
                Ok(_) | Err(Errno(errno::EEXIST)) => {}
                Err(errno) => return Err(cannot(format_args!("add a route on {nic}"))(errno)),
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Interface {
    GetMac = ioctl::SIOCGIFHWADDR,
    SetAddress = ioctl::SIOCSIFADDR,
    SetFlags = ioctl::SIOCSIFFLAGS,
    SetMask = ioctl::SIOCSIFNETMASK,
    SetMtu = ioctl::SIOCSIFMTU,
}

/// A `struct sockaddr_in`.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct SocketAddress(u16, [u8; 2], [u8; 4], [u8; 8]);

impl SocketAddress {
    pub fn new(address: [u8; 4], port: u16) -> Self {
        const AF_INET: u16 = 2;
        Self(AF_INET, port.to_be_bytes(), address, [0; 8])
    }
}

/// Up to about `limit` bytes of a file.
pub fn read_file(path: &str, limit: usize) -> Result<Vec<u8>> {
    let (file, mut all, mut buffer) = (File::open(path, O_RDONLY)?, Vec::new(), [0; 4096]);
    while all.len() < limit
        && let part @ [_, ..] = file.read(&mut buffer)?
    {
        all.extend(part);
    }
    Ok(all)
}

pub fn write_file(path: &str, text: &str) -> Result {
    File::open(path, O_WRONLY | O_CREAT | O_TRUNC)?.write(text.as_bytes())
}

/// The paths of what is in a folder, in order. One that is missing is empty.
pub fn list(folder: &str) -> Vec<String> {
    const LENGTH: usize = core::mem::offset_of!(linux_dirent64, d_reclen);
    const NAME: usize = core::mem::offset_of!(linux_dirent64, d_name);
    let Ok(file) = File::open(folder, O_RDONLY | O_DIRECTORY) else { return Vec::new() };
    let (mut paths, mut buffer) = (Vec::new(), vec![0u8; 4096]);
    while let Ok(len @ 1..) = syscall!(__NR_getdents64, file.0, buffer.as_mut_ptr(), buffer.len()) {
        let mut rest = &buffer[..len];
        while let Some(&[low, high]) = rest.get(LENGTH..LENGTH + 2) {
            let name = rest[NAME..].split(|&byte| byte == 0).next().unwrap_or_default();
            if !matches!(name, b"." | b"..") {
                paths.push(format!("{folder}/{}", String::from_utf8_lossy(name)));
            }
            rest = &rest[u16::from_le_bytes([low, high]).into()..];
        }
    }
    paths.sort();
    paths
}

pub fn owner(path: &str) -> Result<Owner> {
    let mut status = core::mem::MaybeUninit::<stat>::zeroed();
    syscall!(__NR_stat, c(path), status.as_mut_ptr())
        .map_err(cannot(format_args!("find {path}")))?;
    // SAFETY: it is plain numbers, and started as zeros.
    let stat { st_uid: uid, st_gid: gid, st_mode: mode, .. } = unsafe { status.assume_init() };
    Ok(Owner { uid, gid, mode })
}

pub fn set_owner(path: &str, Owner { uid, gid, mode }: Owner) -> Result {
    let set = syscall!(__NR_chown, c(path), uid, gid).and(syscall!(__NR_chmod, c(path), mode));
    set.map(drop).map_err(cannot(format_args!("set the owner of {path}")))
}

/// Makes a folder and its parents, where they are missing. The next use of it reports any failure.
pub fn make_folder(path: &str, mode: u32) {
    for (end, _) in path.match_indices('/') {
        _ = syscall!(__NR_mkdir, c(&path[..end]), 0o755);
    }
    _ = syscall!(__NR_mkdir, c(path), mode);
}

/// Removes a file or an empty folder, if there is one.
pub fn remove(path: &str) {
    _ = syscall!(__NR_unlink, c(path)).or_else(|_| syscall!(__NR_rmdir, c(path)));
}

pub fn symlink(target: &str, path: &str) -> Result {
    syscall!(__NR_symlink, c(target), c(path))
        .map(drop)
        .map_err(cannot(format_args!("make {path}")))
}

pub fn mount(source: &str, path: &str, kind: &str, flags: u32, options: &str) -> Result {
    make_folder(path, 0o755);
    let mounted = syscall!(__NR_mount, c(source), c(path), c(kind), flags, c(options));
    mounted.map(drop).map_err(cannot(format_args!("mount {source} on {path}")))
}

pub fn unmount(path: &str) -> Result {
    syscall!(__NR_umount2, c(path), 0).map(drop).map_err(cannot(format_args!("unmount {path}")))
}

pub fn change_folder(path: &str) -> Result {
    syscall!(__NR_chdir, c(path)).map(drop).map_err(cannot(format_args!("enter {path}")))
}

pub fn change_root(path: &str) -> Result {
    syscall!(__NR_chroot, c(path)).map(drop).map_err(cannot("change the root"))
}

pub fn set_umask(mask: u32) {
    _ = syscall!(__NR_umask, mask);
}

pub fn sync() {
    _ = syscall!(__NR_sync);
}

/// Waits until one of `files` can be read, or for `timeout`.
pub fn wait_for<'a>(files: impl Iterator<Item = &'a File>, timeout: Duration) {
    let entry = |file: &File| file.0 as u64 | u64::from(POLLIN) << 32;
    let mut entries = Vec::from_iter(files.map(entry));
    let timeout = [timeout.as_secs(), timeout.subsec_nanos().into()];
    _ = syscall!(__NR_ppoll, entries.as_mut_ptr(), entries.len(), { timeout }.as_mut_ptr());
}

fn time(clock: usize) -> Result<Duration> {
    let mut time = [0u64; 2];
    syscall!(__NR_clock_gettime, clock, time.as_mut_ptr()).map_err(cannot("read a clock"))?;
    Ok(Duration::from_secs(time[0]) + Duration::from_nanos(time[1]))
}

/// The time since the guest booted.
pub fn now() -> Duration {
    time(CLOCK_MONOTONIC as usize).unwrap_or_default()
}

pub fn date() -> Result<Duration> {
    time(CLOCK_REALTIME as usize)
}

pub fn set_date(date: Duration) -> Result {
    let date = [date.as_secs(), date.subsec_nanos().into()];
    syscall!(__NR_clock_settime, CLOCK_REALTIME, date.as_ptr())
        .map(drop)
        .map_err(cannot("set the date"))
}

/// Moves the date gradually, as adjtime(3) does.
pub fn slew_date(microseconds: i64) -> Result {
    const ADJ_OFFSET_SINGLESHOT: i64 = 0x8001;
    // A `struct timex`, which starts with its modes and its offset.
    let mut timex = [0i64; 26];
    (timex[0], timex[1]) = (ADJ_OFFSET_SINGLESHOT, microseconds);
    syscall!(__NR_adjtimex, timex.as_mut_ptr()).map(drop).map_err(cannot("adjust the date"))
}

/// The child's ID, or in the child zero.
pub fn fork() -> Result<i32> {
    let id = syscall!(__NR_fork).map_err(cannot("start a process"))?;
    Ok(id.try_into().expect("a process's ID has 22 bits"))
}

pub fn set_signal_mask(mask: u64) {
    _ = syscall!(__NR_rt_sigprocmask, SIG_SETMASK, &raw const mask, 0, 8);
}

/// Starts a session, and with it a process group.
pub fn start_session() {
    _ = syscall!(__NR_setsid);
}

/// Makes the standard input the session's controlling terminal.
pub fn take_terminal() {
    _ = syscall!(__NR_ioctl, 0, ioctl::TIOCSCTTY, 1);
}

/// Starts a process group, in the terminal's foreground. `SIGTTOU` must be blocked.
pub fn enter_foreground() {
    _ = syscall!(__NR_setpgid, 0, 0);
    let group = syscall!(__NR_getpid).ok().and_then(|id| i32::try_from(id).ok()).unwrap_or(0);
    _ = syscall!(__NR_ioctl, 0, ioctl::TIOCSPGRP, &raw const group);
}

/// Makes `file` the standard input, output and error.
pub fn redirect(file: &File) {
    (0..3).for_each(|fd| _ = syscall!(__NR_dup2, file.0, fd));
}

pub fn raise_file_limit(most: u64) {
    _ = syscall!(__NR_setrlimit, RLIMIT_NOFILE, [most; 2].as_ptr());
}

pub fn set_user(uid: u32, gid: u32, groups: &[u32]) -> Result {
    let set = syscall!(__NR_setgroups, groups.len(), groups.as_ptr())
        .and_then(|_| syscall!(__NR_setgid, gid))
        .and_then(|_| syscall!(__NR_setuid, uid));
    set.map(drop).map_err(cannot(format_args!("become user {uid}:{gid}")))
}

/// Returns only if it fails.
pub fn execute(path: &str, command: &[String], env: &[String]) -> Errno {
    let strings = [command, env].map(|words| Vec::from_iter(words.iter().map(|word| c(word))));
    let [command, env] = strings
        .each_ref()
        .map(|words| Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([ptr::null()])));
    syscall!(__NR_execve, c(path), command.as_ptr(), env.as_ptr()).err().unwrap_or(Errno(0))
}

pub fn exit(status: u32) -> ! {
    loop {
        _ = syscall!(__NR_exit_group, status);
    }
}

/// A negative `id` is a process group, and -1 every other process.
pub fn kill(id: i32, signal: u32) {
    _ = syscall!(__NR_kill, id, signal);
}

/// A child that has ended, and its wait status. `id` may be -1 for any.
pub fn reap(id: i32, waits: bool) -> Option<(i32, u32)> {
    let (mut status, flags) = (0u32, if waits { 0 } else { WNOHANG });
    let id = syscall!(__NR_wait4, id, &raw mut status, flags, 0).ok().filter(|&id| id != 0)?;
    Some((id.try_into().ok()?, status))
}

pub fn write_port(port: u16, value: u16) {
    if syscall!(__NR_ioperm, u32::from(port), 2, 1).is_ok() {
        // SAFETY: the process may use these ports now, and a write to one touches no memory.
        unsafe { core::arch::asm!("out dx, ax", in("dx") port, in("ax") value, options(nomem)) };
    }
}

pub fn power_off() -> ! {
    _ = syscall!(__NR_reboot, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, LINUX_REBOOT_CMD_POWER_OFF);
    exit(0)
}
