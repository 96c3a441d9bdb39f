//! A library hypervisor: stock Linux guests and their host in one flat image.
