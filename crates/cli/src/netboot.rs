//! `hardtack netboot`: an image, its small kernel, and the lines that PXE servers need for them.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use clap::Args;
use hardtack_bake::ImageFile;
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};

/// iPXE for a BIOS's own PXE, which cannot load a kernel, and where distributions keep it.
const CHAINLOADER: &str = "undionly.kpxe";
const IPXE_FOLDERS: [&str; 2] = ["/usr/lib/ipxe", "/usr/share/ipxe"];
/// Leaves the choice to the umask, as for any new file.
const FILE_MODE: u32 = 0o666;

#[derive(Args)]
pub struct Options {
    /// An image that `hardtack build` made. The files are named after it
    image: PathBuf,
    /// The folder that the server serves
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    /// Where iPXE finds that folder by HTTP, which is much faster than TFTP
    #[arg(long)]
    url: Option<String>,
    /// The host's command line, such as console=ttyS1
    #[arg(long, value_name = "TEXT", default_value = "")]
    cmdline: String,
    /// Only these machines get it, in place of the image that all others get
    #[arg(long, value_name = "MAC,MAC", value_delimiter = ',', value_parser = mac)]
    machines: Vec<String>,
}

fn mac(text: &str) -> Result<String, &'static str> {
    let pairs = Vec::from_iter(text.trim().split([':', '-']));
    let is_pair = |pair: &&str| pair.len() == 2 && pair.bytes().all(|it| it.is_ascii_hexdigit());
    let is_mac = pairs.len() == 6 && pairs.iter().all(is_pair);
    is_mac.then(|| pairs.join(":").to_lowercase()).ok_or("write a MAC such as 52:54:00:12:34:56")
}

pub fn run(Options { image, output, url, cmdline, machines }: &Options) -> Result<()> {
    let name = name_of(image)?;
    let root = path::absolute(output).into_diagnostic()?;
    let plain = |text: &str| !text.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    let Some(root) = root.to_str().filter(|root| plain(root)) else {
        bail!(help = "choose a plainer path", "dnsmasq cannot be told to serve {output:?}");
    };
    if !cmdline.is_ascii() || !plain(cmdline) {
        bail!(help = "write one line of ASCII, without quotes", "--cmdline cannot be {cmdline:?}");
    }
    let base = url.as_deref().map(base_of).transpose()?.unwrap_or_default();
    let image = ImageFile::open(image)?;

    fs::create_dir_all(output).into_diagnostic().wrap_err_with(|| format!("cannot make {root}"))?;
    // The scripts come last, so that a running server never offers one without its files.
    replace(&output.join(format!("{name}.efi")), image.reader().into_diagnostic()?)?;
    for (extension, bytes) in [
        ("kernel", &image.small_kernel()[..]),
        ("ipxe", ipxe(name, &base, cmdline).as_bytes()),
        ("pxelinux", pxelinux(name, cmdline).as_bytes()),
        ("dnsmasq", dnsmasq(name, root, machines).as_bytes()),
    ] {
        replace(&output.join(format!("{name}.{extension}")), bytes)?;
    }
    if !output.join(CHAINLOADER).exists() {
        match IPXE_FOLDERS.iter().find_map(|at| fs::read(Path::new(at).join(CHAINLOADER)).ok()) {
            Some(bytes) => replace(&output.join(CHAINLOADER), &bytes[..])?,
            None => {
                eprintln!("for BIOS machines, add iPXE's {CHAINLOADER} (Debian's package ipxe)")
            }
        }
    }
    eprintln!("whoever can fetch {name}.efi can read all that is baked into it");
    Ok(())
}

fn name_of(image: &Path) -> Result<&str> {
    let plain = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    image.file_stem().and_then(|stem| stem.to_str()).filter(plain).ok_or_else(|| {
        let help = "rename it with ASCII letters, digits, `-`, `_` and `.`";
        miette!(help = help, "loaders cannot ask for files named after {}", image.display())
    })
}

fn base_of(url: &str) -> Result<String> {
    if !url.contains("://") || !url.chars().all(|c| c.is_ascii_graphic()) {
        bail!(help = "write one such as http://192.0.2.1/boot", "--url cannot be {url:?}");
    }
    Ok(format!("{}/", url.trim_end_matches('/')))
}

/// Atomically replaces `path` with `bytes`.
fn replace(path: &Path, mut bytes: impl Read) -> Result<()> {
    let mut write = || {
        let mut temp = tempfile::Builder::new();
        let temp = temp.prefix(".hardtack-").permissions(Permissions::from_mode(FILE_MODE));
        let mut temp = temp.tempfile_in(path.with_file_name("."))?;
        io::copy(&mut bytes, &mut temp)?;
        temp.persist(path).map_err(|error| error.error)
    };
    write().into_diagnostic().wrap_err_with(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

fn ipxe(name: &str, base: &str, cmdline: &str) -> String {
    format!(
        "#!ipxe
iseq ${{platform}} efi && goto uefi ||
# A BIOS loads a kernel in one piece from 1 MiB, where firmware may be in the way.
kernel {base}{name}.kernel {cmdline}
initrd {base}{name}.efi
boot
:uefi
chain {base}{name}.efi {cmdline}
"
    )
}

fn pxelinux(name: &str, cmdline: &str) -> String {
    format!(
        "# In pxelinux.cfg/default, write: INCLUDE {name}.pxelinux
LABEL {name}
    LINUX {name}.kernel
    INITRD {name}.efi
    APPEND {cmdline}
"
    )
}

/// Option 175 is iPXE's own. The architectures are those of RFC 4578.
fn dnsmasq(name: &str, root: &str, machines: &[String]) -> String {
    let (who, tag) = match machines {
        [] => ("Every machine that no other file lists", "!hardtack-listed".into()),
        _ => ("Each machine that is listed here", format!("hardtack-for-{name}")),
    };
    let list = |mac| format!("dhcp-mac=set:hardtack-listed,{mac}\ndhcp-mac=set:{tag},{mac}\n");
    let listed = String::from_iter(machines.iter().map(list));
    format!(
        "# For a dnsmasq that has a dhcp-range. {who} gets {name}.
enable-tftp
tftp-root=\"{root}\"
{listed}dhcp-match=set:hardtack-ipxe,175
dhcp-match=set:hardtack-bios,option:client-arch,0
dhcp-match=set:hardtack-uefi,option:client-arch,7
dhcp-match=set:hardtack-uefi,option:client-arch,9
dhcp-boot=tag:{tag},tag:hardtack-ipxe,{name}.ipxe
dhcp-boot=tag:{tag},tag:!hardtack-ipxe,tag:hardtack-bios,{CHAINLOADER}
dhcp-boot=tag:{tag},tag:!hardtack-ipxe,tag:hardtack-uefi,{name}.efi
"
    )
}
