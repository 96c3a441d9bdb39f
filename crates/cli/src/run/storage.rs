//! A disk for each partition and each whole disk that the appliance names, and blank disks for the
//! partitions that the host creates.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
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
    // A partition that `--disks` has from before it got its `size` stays where it is.
    let (new, given): (Vec<_>, Vec<_>) = needs.storage.iter().partition(|storage| {
        storage.creation.is_some() && !folder.is_some_and(|it| path_of(storage, it).exists())
    });
    let blanks = 0..blank_disks(&new, folder);
    let all = given.into_iter().map(Ok).chain(blanks.map(Err));
    for (index, disk) in all.enumerate() {
        let serial = match disk {
            Ok(storage) if storage.target.is_whole() => storage.target.name().into(),
            Ok(_) => format!("gpt{index}"),
            Err(number) => format!("blank{number}"),
        };
        let fits = |driver: &&&str| **driver == "virtio-scsi" || serial.len() <= MAX_SERIAL_LEN;
        let driver = needs.disk_drivers.iter().find(fits).copied();
        if driver.is_none() && serial.len() > MAX_SERIAL_LEN {
            bail!(
                help = "check `serial`, or add \"virtio-scsi\" to `drivers`",
                "no controller that the image has a driver for reports {serial:?}, as it is too long"
            );
        }
        let file = match disk {
            Ok(it) => open(it, folder).wrap_err(format!("cannot make a disk for {}", it.target))?,
            Err(number) => open_blank(number, &new, folder).wrap_err("cannot make a blank disk")?,
        };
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

fn path_of(storage: &Storage, folder: &Path) -> PathBuf {
    let kind = if storage.target.is_whole() { "disk" } else { "partition" };
    let name = storage.target.name().replace('%', "%25").replace('/', "%2f");
    folder.join(format!("{kind}-{name}.raw"))
}

fn blank_path(number: usize, folder: &Path) -> PathBuf {
    folder.join(format!("blank-{number}.raw"))
}

/// Enough for the `new` partitions, and all that `folder` has from earlier runs.
fn blank_disks(new: &[&Storage], folder: Option<&Path>) -> usize {
    let wishes = new.iter().filter_map(|storage| storage.creation);
    let rests = wishes.clone().filter(|it| it.size.is_none()).count();
    let needed = rests.max(1) + wishes.filter(|it| it.apart_from.is_some()).count();
    let kept = (0..).take_while(|&it| folder.is_some_and(|folder| blank_path(it, folder).exists()));
    if new.is_empty() { 0 } else { needed.max(kept.count()) }
}

/// A disk with room for all the `new` partitions. One that is kept grows with them.
fn open_blank(number: usize, new: &[&Storage], folder: Option<&Path>) -> Result<File> {
    let size = |it: &&Storage| it.creation.and_then(|it| it.size).unwrap_or(it.len) + MIB;
    let len = (new.iter().map(size).sum::<u64>() + SPARE_LEN).next_multiple_of(MIB);
    let file = if let Some(folder) = folder {
        let path = blank_path(number, folder);
        eprintln!("a disk for the host to lay out is in {}", path.display());
        let mut options = File::options();
        let options = options.read(true).write(true).create(true).truncate(false);
        fs::create_dir_all(folder).and_then(|()| options.open(path))
    } else {
        eprintln!("a blank disk goes with this run; --disks keeps it");
        tempfile::tempfile()
    };
    let file = file.into_diagnostic()?;
    file.metadata().and_then(|old| file.set_len(old.len().max(len))).into_diagnostic()?;
    Ok(file)
}

fn open(storage: &Storage, folder: Option<&Path>) -> Result<File> {
    let Some(folder) = folder else {
        eprintln!("{} is blank, and goes with this run; --disks keeps it", storage.target);
        return Ok(make(storage, &std::env::temp_dir())?.into_file());
    };
    let path = path_of(storage, folder);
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
