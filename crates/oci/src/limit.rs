//! The limits on an image. Together they bound a build's time and memory.

/// The bytes that all layers unpack to, including files that a later layer removes.
pub const UNPACKED: u64 = 16 << 30;
/// The entries of all layers, and the folders that they imply.
pub const ENTRIES: usize = 500_000;
/// The bytes of all entries' names, link targets and extended attributes.
pub const METADATA: usize = 64 << 20;
/// The layers of an image.
pub const LAYERS: usize = 256;
/// The bytes of a path or a link's target: Linux's `PATH_MAX`, less the NUL.
pub const PATH: u32 = 4095;
/// The bytes of a file's or an extended attribute's name: Linux's `NAME_MAX`.
pub const NAME: usize = 255;
/// The bytes of one file's extended attributes, names and values.
pub const XATTRS: usize = 65_535;
/// The symbolic links on the way to a file: Linux's `MAXSYMLINKS`.
pub const SYMLINKS: usize = 40;
/// The bytes of an index, a manifest, a configuration or a lock file.
pub const DOCUMENT: u64 = 4 << 20;
/// The indexes and manifests that are read in search of the image for linux/amd64.
pub const MANIFESTS: usize = 64;
