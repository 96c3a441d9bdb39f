//! The files that an image is made of, in a folder or in a tar archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::unreadable;
use crate::tar::{self, Content};
use crate::tree::{Kind, NodeId, Tree};
use crate::{Digest, Error, Result, Store, limit};

const BUFFER_LEN: usize = 128 << 10;

pub enum Files {
    Folder(PathBuf),
    /// `docker save` stores a repeated layer as a link, which the `tree` resolves.
    Archive {
        file: Arc<File>,
        tree: Tree,
        offsets: BTreeMap<NodeId, u64>,
    },
}

impl Files {
    pub fn folder(path: &Path) -> Result<Self> {
        if !fs::metadata(path).map_err(Error::io("read", path))?.is_dir() {
            let remedy =
                "for an archive, write `oci-archive:` or `docker-archive:` before its path";
            return Err(Error::new(format!("{} is not a folder", path.display()), remedy));
        }
        Ok(Self::Folder(path.into()))
    }

    /// Indexes the archive at `path`. A compressed one is first decompressed into a nameless file
    /// in the `store`, as its members are not read in order.
    pub fn archive(path: &Path, store: &Store) -> Result<Self> {
        if fs::metadata(path).map_err(Error::io("read", path))?.is_dir() {
            let remedy = "for an OCI layout, write `oci:` before its path";
            return Err(Error::new(format!("{} is a folder", path.display()), remedy));
        }
        let blob = Blob::open(path)?;
        let index = || {
            let mut stream = blob.reader();
            if Compression::of(&mut stream).map_err(unreadable)? == Compression::None {
                return Self::index(blob.file.clone());
            }
            let mut file = store.scratch_file()?;
            let mut stream = blob.decompressed()?.take(limit::UNPACKED + 1);
            let len = io::copy(&mut stream, &mut file).map_err(|error| {
                let remedy = "save the image again, or make room in the cache";
                Error::new(format!("cannot decompress it: {error}"), remedy)
            })?;
            if len > limit::UNPACKED {
                return Err(Error::past_limit("GiB unpacked", limit::UNPACKED >> 30));
            }
            file.rewind().map_err(unreadable)?;
            Self::index(file.into())
        };
        index().map_err(|error| error.within(path.display()))
    }

    fn index(file: Arc<File>) -> Result<Self> {
        let (mut tree, mut offsets) = (Tree::new(), BTreeMap::new());
        let mut archive = tar::Reader::new(&*file);
        while let Some(entry) = archive.next_entry()? {
            if entry.holes_len() != 0 {
                return Err(Error::damaged("a member is stored as a sparse file"));
            }
            match entry.content {
                Content::Node(kind) => {
                    offsets
                        .insert(tree.add(&entry.path, entry.attributes, kind)?, archive.position());
                }
                Content::HardLink(target) => tree.link(&entry.path, &target)?,
            }
            archive.seek_past_data()?;
        }
        Ok(Self::Archive { file, tree, offsets })
    }

    /// The regular file at the relative path `name`, if there is one.
    pub fn open(&self, name: &str) -> Result<Option<Blob>> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                let exists = path.try_exists().map_err(Error::io("read", &path))?;
                exists.then(|| Blob::open(&path)).transpose()
            }
            Self::Archive { file, tree, offsets } => {
                Ok(tree.find(name.as_bytes()).and_then(|id| match tree[id].kind {
                    Kind::File { len } => {
                        Some(Blob { file: file.clone(), start: offsets[&id], len })
                    }
                    _ => None,
                }))
            }
        }
    }

    /// As [`open`](Self::open), for a file that the image refers to.
    pub fn require(&self, name: &str) -> Result<Blob> {
        self.open(name)?.ok_or_else(|| Error::damaged(format!("the file {name:?} is missing")))
    }

    /// The verified bytes of a JSON blob.
    pub fn document(&self, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = self.require(&digest.blob_path())?.document()?;
        digest.verify(&Digest::of(&bytes))?;
        Ok(bytes)
    }
}

/// A range of an open file. Reading consumes it from the front.
#[derive(Clone)]
pub struct Blob {
    file: Arc<File>,
    start: u64,
    pub len: u64,
}

impl Blob {
    fn open(path: &Path) -> Result<Self> {
        // Opening a FIFO would wait for a writer.
        let metadata = fs::metadata(path).map_err(Error::io("read", path))?;
        if !metadata.is_file() {
            let cause = format!("{} is not a regular file", path.display());
            return Err(Error::new(cause, "save the image to a file"));
        }
        let file = File::open(path).map_err(Error::io("read", path))?;
        Ok(Self { file: file.into(), start: 0, len: metadata.len() })
    }

    fn reader(&self) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_LEN, self.clone())
    }

    pub fn digest(&self) -> Result<Digest> {
        Digest::of_stream(self.reader()).map_err(unreadable)
    }

    /// All the bytes of a JSON file.
    pub fn document(mut self) -> Result<Vec<u8>> {
        if self.len > limit::DOCUMENT {
            return Err(Error::past_limit("MiB in a JSON document", limit::DOCUMENT >> 20));
        }
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    /// The content, without its compression. Only a magic number tells which: `docker save`
    /// records no media type.
    pub fn decompressed(&self) -> Result<BufReader<Box<dyn Read>>> {
        let mut stream = self.reader();
        let stream: Box<dyn Read> = match Compression::of(&mut stream).map_err(unreadable)? {
            Compression::None => Box::new(stream),
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(stream).map_err(unreadable)?),
        };
        Ok(BufReader::with_capacity(BUFFER_LEN, stream))
    }
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(usize::try_from(self.len).unwrap_or(usize::MAX));
        let len = self.file.read_at(&mut buffer[..most], self.start)?;
        if len == 0 && most != 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.start += len as u64;
        self.len -= len as u64;
        Ok(len)
    }
}

#[derive(PartialEq)]
enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// RFC 1952, 2.3.1, and RFC 8878, 3.1.1 and 3.1.2: a zstd stream may open with a skippable frame.
    fn of(stream: &mut impl BufRead) -> io::Result<Self> {
        Ok(match stream.fill_buf()? {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        })
    }
}
