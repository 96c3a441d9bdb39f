//! A disk that boots an image, by UEFI or by a BIOS. Internal to Hardtack's crates.
//!
//! It is a GPT that the host takes for its own, with an EFI system partition and perhaps the machine's
//! state. The boot sector loads the very file that UEFI does.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gpt::mbr::ProtectiveMBR;
use gpt::{GptConfig, partition_types};
use hardtack_manifest::records::Record;
use hardtack_manifest::state::{self, State};
use hardtack_types::{KIB, MIB, PAGE_SIZE, low32, to_usize};
use uuid::Uuid;
use zerocopy::{FromZeros, IntoBytes};

use crate::temp_file::TempFile;
use crate::{Error, ImageFile, Result, Size, boot, image};

const SECTOR: u64 = 512;
/// What the boot sector reads at a time.
const CHUNK: u64 = 32 * KIB;
/// FAT32 has 65,525 clusters or more.
const LEAST_ESP: u64 = 64 * MIB;
const ESP_LABEL: &str = "hardtack-boot";
/// The first two fields of the GUID of a disk that Hardtack has laid out.
const MARK: (u32, u16) = (0x4861_7264, 0x7461);

/// Writes the disk of `image` to `output`, and returns its length. `secrets` are names and values, and
/// `inputs` the files that must not be replaced.
pub fn write(
    image: &ImageFile,
    secrets: &[(String, Vec<u8>)],
    inputs: &[PathBuf],
    output: &Path,
) -> Result<u64> {
    let object = include_bytes!(concat!(env!("OUT_DIR"), "/boot_sector.o"));
    let code = boot::assembled(object).ok_or_else(|| {
        let remedy = "add the Rust target x86_64-unknown-none, and install the command again";
        Error::new("this command was built without a boot sector", remedy)
    })?;
    let state = state_of(secrets)?;
    let target = image::destination(output, inputs.iter())?;
    check_unused(output)?;
    let (folder, failed) = (&target.with_file_name(""), Error::io("write", output));
    let temp = TempFile::new(folder).map_err(&failed)?;
    let len = lay_out(temp.file(), image, code, state.as_deref(), folder).map_err(&failed)?;
    temp.persist(&target).map_err(&failed)?;
    Ok(len)
}

fn state_of(secrets: &[(String, Vec<u8>)]) -> Result<Option<Box<State>>> {
    let mut state = Box::new(State::new_zeroed());
    // The host needs room to add its seed.
    let mut room = size_of::<State>() - 1024;
    for (name, value) in secrets {
        let record = Record { kind: state::SECRET, key: name.as_bytes(), value };
        let left = record.bytes().and_then(|bytes| room.checked_sub(bytes.count()));
        room = left.filter(|_| state.add(record).is_some()).ok_or_else(|| {
            Error::new(format!("the secrets take more than {}", Size(63 * KIB)), "give fewer")
        })?;
    }
    Ok(Some(state).filter(|_| !secrets.is_empty()))
}

/// Refuses to replace a disk on which a machine has kept something.
fn check_unused(output: &Path) -> Result<()> {
    let disk = GptConfig::new().open(output);
    let mut names = disk.iter().flat_map(|disk| disk.partitions().values()).map(|it| &it.name);
    let has_seed = |disk: &gpt::GptDisk<File>| {
        let own = disk.partitions().values().find(|it| it.name == state::LABEL)?;
        let mut state = Box::new(State::new_zeroed());
        disk.device_ref()
            .read_exact_at(state.as_mut_bytes(), own.first_lba.checked_mul(SECTOR)?)
            .ok()?;
        state.get(state::SEED, &[]).map(|_| state::LABEL)
    };
    let other = names.find(|name| ![ESP_LABEL, state::LABEL].contains(&name.as_str()));
    match other.map(String::as_str).or(disk.as_ref().ok().and_then(has_seed)) {
        None => Ok(()),
        Some(name) => Err(Error::new(
            format!("{} has the partition {name:?}, which would be lost", output.display()),
            "choose another output file, or delete this one first",
        )),
    }
}

fn lay_out(
    mut file: &File,
    image: &ImageFile,
    code: &[u8],
    state: Option<&State>,
    folder: &Path,
) -> io::Result<u64> {
    let esp_len = (image.size() + image.size() / 32 + 4 * MIB).max(LEAST_ESP).next_multiple_of(MIB);
    let (state_at, state_len) = (MIB + esp_len, state.map_or(0, |_| state::SIZE));
    let len = state_at + state_len + MIB;
    file.set_len(len)?;

    let random = Uuid::new_v4();
    let (_, _, version, rest) = random.as_fields();
    let guid = Uuid::from_fields(MARK.0, MARK.1, version, rest);
    let table = GptConfig::new().writable(true).create_from_device(file, Some(guid));
    let mut table = table.map_err(io::Error::other)?;
    let partitions = [
        (ESP_LABEL, esp_len, partition_types::EFI),
        (state::LABEL, state_len, partition_types::LINUX_FS),
    ];
    for (label, len, kind) in partitions.into_iter().filter(|&(_, len, _)| len != 0) {
        table.add_partition(label, len, kind, 0, Some(MIB / SECTOR)).map_err(io::Error::other)?;
    }
    table.write().map_err(io::Error::other)?;
    // It covers a disk of any size.
    ProtectiveMBR::new().overwrite_lba0(&mut file).map_err(io::Error::other)?;

    let mut esp = tempfile::tempfile_in(folder)?;
    esp.set_len(esp_len)?;
    let image_at = MIB + format(&esp, image)?;
    esp.rewind()?;
    file.seek(SeekFrom::Start(MIB))?;
    io::copy(&mut esp, &mut file)?;

    let place = [image_at / SECTOR, (image.size() - PAGE_SIZE).div_ceil(CHUNK)]
        .map(|it| low32(it).to_le_bytes());
    file.write_all_at(
        &[&code[..code.len() - size_of_val(&place)], place.as_flattened()].concat(),
        0,
    )?;
    for (state, at) in state.into_iter().cycle().zip(state::COPIES) {
        file.write_all_at(state.as_bytes(), state_at + at)?;
    }
    Ok(len)
}

/// Makes `esp` a file system with the image as its loader, and returns the offset of that file.
fn format(mut esp: &File, image: &ImageFile) -> io::Result<u64> {
    let options = fatfs::FormatVolumeOptions::new().fat_type(fatfs::FatType::Fat32);
    fatfs::format_volume(esp, options.volume_label(*b"HARDTACK   "))?;
    esp.rewind()?;
    let volume = fatfs::FileSystem::new(esp, fatfs::FsOptions::new())?;
    let folder = volume.root_dir().create_dir("EFI")?.create_dir("BOOT")?;
    io::copy(&mut image.reader()?, &mut folder.create_file("BOOTX64.EFI")?)?;
    drop(folder);
    volume.unmount()?;

    // A new file system gives its clusters out in order. This makes sure of it.
    let is_at = |at: &u64| {
        let (mut own, mut found) = ([0; to_usize(PAGE_SIZE)], [0; to_usize(PAGE_SIZE)]);
        let Ok(mut reader) = image.reader() else { return false };
        (0..image.size()).step_by(own.len()).all(|offset| {
            let len = to_usize(PAGE_SIZE.min(image.size() - offset));
            let (own, found) = (&mut own[..len], &mut found[..len]);
            reader.read_exact(own).and(esp.read_exact_at(found, at + offset)).is_ok()
                && own == found
        })
    };
    let mut sectors = (0..esp.metadata()?.len()).step_by(to_usize(SECTOR));
    sectors.find(is_at).ok_or_else(|| io::Error::other("the image's clusters are not in order"))
}
