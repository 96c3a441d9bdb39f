//! Disk images as they are downloaded: inside xz, gzip, zstd or bzip2.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use hardtack_manifest::{CHUNK, limit};

use crate::Result;
use crate::input::{Input, no_scratch};

pub const TOOLS: [&str; 4] = ["xz", "gzip", "zstd", "bzip2"];

/// What is inside `input`, as a sparse file.
pub fn unpack(input: &Input, tool: &str) -> Result<Input> {
    Input::make(input.path.clone(), &input.place, |draft| {
        let mut command = Command::new(tool);
        command.arg("-dc").stdin(input.file()?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let unrunnable = |error| {
            let cause = format!("needs {tool}, which cannot be run: {error}");
            input.error(&cause, "install it, or unpack the file elsewhere")
        };
        let mut child = command.spawn().map_err(unrunnable)?;
        let stream = child.stdout.take().expect("it is piped").take(limit::DISK_SIZE + 1);
        // This closes the pipe, which ends the tool if the copy stopped early.
        let copied = copy_sparse(stream, draft.file());
        let output = child.wait_with_output().map_err(unrunnable)?;
        super::check_size(input, copied.map_err(no_scratch)?.max(1))?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let cause = format!("is damaged, and {tool} cannot unpack it: {}", complaint.trim());
        Err(input.error(&cause, "copy or download it again"))
    })
}

fn copy_sparse(mut from: impl Read, to: &File) -> io::Result<u64> {
    static ZEROS: [u8; CHUNK] = [0; CHUNK];
    let (mut chunk, mut at) = (Vec::with_capacity(CHUNK), 0);
    while from.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? != 0 {
        if chunk != ZEROS[..chunk.len()] {
            to.write_all_at(&chunk, at)?;
        }
        at += chunk.len() as u64;
        chunk.clear();
    }
    to.set_len(at).map(|()| at)
}
