//! A disk for each partition and each whole disk that the appliance names.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use hardtack_bake::{Needs, Storage};
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};
use tempfile::NamedTempFile;

use crate::system::program;

const MIB: u64 = 1 << 20;
/// The space that each disk has beyond the image that fills it. The files are sparse.
const SPARE_LEN: u64 = 1024 * MIB;
/// The longest serial number that a controller other than SCSI reports.
const MAX_SERIAL_LEN: usize = 20;

/// Adds the disks to `qemu`. They are kept in `folder`, or else last as long as the returned files.
pub fn attach(qemu: &mut Command, needs: &Needs, folder: Option<&Path>) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for (index, storage) in needs.storage.iter().enumerate() {
        let target = storage.target;
        let serial = if target.is_whole() { target.name().into() } else { format!("gpt{index}") };
        let fits = |driver: &&&str| **driver == "virtio-scsi" || serial.len() <= MAX_SERIAL_LEN;
        let driver = needs.disk_drivers.iter().find(fits).copied();
        if driver.is_none() && serial.len() > MAX_SERIAL_LEN {
            bail!(
                help = "check `serial`, or add \"virtio-scsi\" to `drivers`",
                "no controller that the image has a driver for reports {serial:?}, as it is too long"
            );
        }
        let file = open(storage, folder).wrap_err(format!("cannot make a disk for {target}"))?;
        let path = super::inheritable_path(&file)?;
        qemu.arg("-drive")
            .arg(format!("if=none,id=disk{index},format=raw,file={}", path.display()));
        let model = match driver {
            Some("nvme") => "nvme".into(),
            Some("ahci") => {
                qemu.args(["-device", &format!("ahci,id=sata{index}")]);
                format!("ide-hd,bus=sata{index}.0")
            }
            Some("virtio-scsi") => {
                qemu.args(["-device", &format!("virtio-scsi-pci,id=scsi{index}")]);
                // QEMU would make the identifier from the serial number, and allows it 20 bytes.
                format!("scsi-hd,bus=scsi{index}.0,device_id=disk{index}")
            }
            _ => "virtio-blk-pci".into(),
        };
        let serial = serial.replace(',', ",,");
        qemu.args(["-device", &format!("{model},drive=disk{index},serial={serial}")]);
        files.push(file);
    }
    Ok(files)
}

fn open(storage: &Storage, folder: Option<&Path>) -> Result<File> {
    let Some(folder) = folder else {
        eprintln!("{} is blank, and goes with this run; --disks keeps it", storage.target);
        return Ok(make(storage, &std::env::temp_dir())?.into_file());
    };
    let kind = if storage.target.is_whole() { "disk" } else { "partition" };
    let name = storage.target.name().replace('%', "%25").replace('/', "%2f");
    let path = folder.join(format!("{kind}-{name}.raw"));
    if !path.exists() {
        fs::create_dir_all(folder).into_diagnostic()?;
        make(storage, folder)?.persist_noclobber(&path).into_diagnostic()?;
    }
    eprintln!("{} is in {}", storage.target, path.display());
    File::options().read(true).write(true).open(path).into_diagnostic()
}

fn make(storage: &Storage, folder: &Path) -> Result<NamedTempFile> {
    let disk = NamedTempFile::with_prefix_in(".hardtack-", folder).into_diagnostic()?;
    let len = (storage.len + SPARE_LEN).next_multiple_of(MIB);
    disk.as_file().set_len(len).into_diagnostic()?;
    if !storage.target.is_whole() {
        partition(disk.path(), storage.target.name())?;
    }
    Ok(disk)
}

/// Gives `disk` a GPT with one partition, which has `name` as its label or UUID.
fn partition(disk: &Path, name: &str) -> Result<()> {
    let groups = name.split('-').map(|group| group.chars().filter(char::is_ascii_hexdigit).count());
    let entry = match groups.eq([8, 4, 4, 4, 12]) {
        true => format!("uuid={name}"),
        false => format!("name={}", String::from_iter(name.bytes().map(|b| format!("\\x{b:02x}")))),
    };
    let mut script = tempfile::tempfile().into_diagnostic()?;
    writeln!(script, "label: gpt\n{entry}").and_then(|()| script.rewind()).into_diagnostic()?;
    let sfdisk = program("sfdisk");
    let sfdisk = sfdisk.ok_or(miette!(help = "on Debian, install fdisk", "there is no sfdisk"))?;
    let mut sfdisk = Command::new(sfdisk);
    sfdisk.args(["--quiet", "--no-reread", "--no-tell-kernel"]).arg(disk);
    match sfdisk.stdin(script).stdout(Stdio::null()).status().into_diagnostic()? {
        status if status.success() => Ok(()),
        status => bail!(help = "its own messages are above", "sfdisk ended with {status}"),
    }
}
