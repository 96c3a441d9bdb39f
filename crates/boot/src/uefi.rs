//! The UEFI entry: gathers what a Linux loader would have passed, and ends the boot services.
//!
//! Until then the firmware's page tables and interrupts are in use. All the `unsafe` here rests on
//! UEFI 2.10: its tables are valid, and a call that succeeds has filled in its results.

use core::ffi::c_void;
use core::ptr::{self, null_mut};

use hardtack_platform::internal::{constant, host_range};
use hardtack_types::{PAGE_SIZE, to_usize};
use r_efi::efi::{self, BootServices, Guid, Handle, Status, SystemTable};
use r_efi::protocols::{graphics_output as gop, load_file2, loaded_image};
use zerocopy::FromZeros;

use crate::params::{BootParams, COMMAND_LINE};
use crate::{discover, payload};

/// The vendor media path at which loaders offer Linux its initrd, and the node that ends a path.
const INITRD_GUID: Guid = Guid::from_fields(
    0x5568_e427,
    0x68fc,
    0x4f3d,
    0xac,
    0x74,
    &[0xca, 0x55, 0x52, 0x31, 0xcc, 0x68],
);
const VENDOR_MEDIA: [u8; 4] = [4, 3, 20, 0];
const END_OF_PATH: [u8; 4] = [0x7f, 0xff, 4, 0];
/// Marks a device that the firmware's console is on.
const CONSOLE_OUT_GUID: Guid = Guid::from_fields(
    0xd3b3_6f2c,
    0xd551,
    0x11d4,
    0x9a,
    0x46,
    &[0x00, 0x90, 0x27, 0x3f, 0xc1, 0x4d],
);
const MAX_SCREENS: usize = 32;
/// The memory map grows when its own buffer is allocated, and as drivers stop.
const MAP_SLACK: usize = 8192;
/// Each call of ExitBootServices can make a driver change the map.
const ATTEMPTS: usize = 8;

type Failure = (Status, &'static str);

struct Firmware {
    image: Handle,
    system: &'static SystemTable,
    services: &'static BootServices,
}

/// Where the entry code goes. A loader that uses Linux's handover protocol passes `given`. This
/// returns only to say that it failed.
#[cfg_attr(not(target_os = "none"), expect(dead_code, reason = "the entry code calls it"))]
pub(crate) extern "sysv64" fn start(
    image: Handle,
    system: &'static SystemTable,
    given: Option<&BootParams>,
    checksum: u64,
) -> Status {
    // SAFETY: see the top of the file.
    let firmware = Firmware { image, system, services: unsafe { &*system.boot_services } };
    // Some firmware has a console that nothing else can reach.
    firmware.print("\r\nhardtack: starting\r\n");

    // SAFETY: the parameters are plain bytes.
    let copy = |given| unsafe { ptr::read::<BootParams>(given) };
    let mut params = given.map_or_else(BootParams::new_zeroed, |given| copy(given));
    params.sanitize();
    let mut command_line = [0; COMMAND_LINE];
    if given.is_none() {
        firmware.copy_options(&mut command_line);
        params.set_command_line(&command_line);
    }
    firmware.find_screen(&mut params);
    match firmware.load_initrd(&mut params).and_then(|()| firmware.exit_boot_services(&mut params))
    {
        Ok(()) => discover::start(ptr::from_ref(&params).expose_provenance() as u64, checksum),
        Err((status, message)) => {
            for text in ["hardtack: fatal: ", message, "\r\n"] {
                firmware.print(text);
            }
            status
        }
    }
}

fn check(status: Status, message: &'static str) -> Result<(), Failure> {
    if status.is_error() { Err((status, message)) } else { Ok(()) }
}

impl Firmware {
    fn print(&self, text: &str) {
        let console = self.system.con_out;
        for byte in text.bytes().filter(|_| !console.is_null()) {
            // SAFETY: see the top of the file. The string ends in a zero.
            unsafe { ((*console).output_string)(console, [byte.into(), 0].as_mut_ptr()) };
        }
    }

    /// The interface that `handle` has for `guid`. Some have a null one.
    fn protocol<T>(&self, handle: Handle, mut guid: Guid) -> Option<*mut T> {
        let mut interface = null_mut();
        // SAFETY: see the top of the file.
        let status = unsafe { (self.services.handle_protocol)(handle, &mut guid, &mut interface) };
        (!status.is_error()).then_some(interface.cast())
    }

    /// Whole pages, which are free RAM again once the host has read them.
    fn allocate(&self, bytes: usize, message: &'static str) -> Result<*mut c_void, Failure> {
        let (pages, mut at) = (bytes.div_ceil(to_usize(PAGE_SIZE)), 0);
        let allocate = self.services.allocate_pages;
        // SAFETY: see the top of the file.
        let status = unsafe { allocate(efi::ALLOCATE_ANY_PAGES, efi::LOADER_DATA, pages, &mut at) };
        check(status, message)?;
        Ok(ptr::with_exposed_provenance_mut(to_usize(at)))
    }

    /// A boot entry's options may be any bytes, so this stops at the first that is not text.
    fn copy_options(&self, line: &mut [u8]) -> Option<()> {
        let image = self.protocol(self.image, loaded_image::PROTOCOL_GUID)?;
        // SAFETY: see the top of the file.
        let options = unsafe {
            let image: &loaded_image::Protocol = ptr::NonNull::new(image)?.as_ref();
            let start = ptr::NonNull::new(image.load_options)?.cast::<[u8; 2]>();
            core::slice::from_raw_parts(start.as_ptr(), image.load_options_size as usize / 2)
        };
        let text = options.iter().take_while(|unit| matches!(unit, [b'\t' | b' '..=b'~', 0]));
        line.iter_mut().zip(text).for_each(|(to, [byte, _])| *to = *byte);
        Some(())
    }

    /// Records a framebuffer in `params`, preferably one that the firmware's console is on.
    fn find_screen(&self, params: &mut BootParams) -> Option<()> {
        let (mut handles, mut guid) = ([null_mut(); MAX_SCREENS], gop::PROTOCOL_GUID);
        let (mut size, locate) = (size_of_val(&handles), self.services.locate_handle);
        // SAFETY: see the top of the file. A failure leaves the handles null.
        unsafe { locate(efi::BY_PROTOCOL, &mut guid, null_mut(), &mut size, handles.as_mut_ptr()) };
        let handles = handles.into_iter().filter(|handle| !handle.is_null());
        let consoles =
            handles.clone().filter(|&h| self.protocol::<()>(h, CONSOLE_OUT_GUID).is_some());
        let (at, geometry) = consoles.chain(handles).find_map(|handle| self.framebuffer(handle))?;
        params.set_framebuffer(at, geometry);
        Some(())
    }

    /// A framebuffer's address, and its width, height, pitch and depth.
    fn framebuffer(&self, handle: Handle) -> Option<(u64, [u16; 4])> {
        let output = self.protocol::<gop::Protocol>(handle, gop::PROTOCOL_GUID)?;
        // SAFETY: see the top of the file.
        let (mode, info) = unsafe {
            let mode = output.as_ref()?.mode.as_ref()?;
            (mode, mode.info.as_ref()?)
        };
        let gop::PixelBitmask { red_mask, green_mask, blue_mask, reserved_mask } =
            info.pixel_information;
        let depth = match info.pixel_format {
            ..gop::PIXEL_BIT_MASK => 32,
            gop::PIXEL_BIT_MASK => (red_mask | green_mask | blue_mask | reserved_mask).count_ones(),
            _ => return None,
        };
        let pitch = info.pixels_per_scan_line.checked_mul(depth.div_ceil(8))?;
        let geometry = [info.horizontal_resolution, info.vertical_resolution, pitch, depth];
        let [width, height, pitch, depth] = geometry.map(|value| u16::try_from(value).ok());
        let at = Some(mode.frame_buffer_base).filter(|&at| at != 0)?;
        Some((at, [width?, height?, pitch?, depth?]))
    }

    /// Fetches the initrd, if the host needs one and the loader offers one.
    fn load_initrd(&self, params: &mut BootParams) -> Result<(), Failure> {
        let mut path = [0; 24];
        let bytes = VENDOR_MEDIA.iter().chain(INITRD_GUID.as_bytes()).chain(&END_OF_PATH);
        path.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        let (mut guid, mut rest) = (load_file2::PROTOCOL_GUID, path.as_mut_ptr().cast());
        let (mut device, mut size) = (null_mut(), 0);
        // SAFETY: see the top of the file. The loader placed the page after the host.
        unsafe {
            let end = host_range().end;
            let page = constant(end..end.saturating_add(PAGE_SIZE));
            if !payload::is_in_initrd(page)
                || (self.services.locate_device_path)(&mut guid, &mut rest, &mut device).is_error()
            {
                return Ok(());
            }
            let Some(file) = self.protocol::<load_file2::Protocol>(device, guid) else {
                return Ok(());
            };
            let load =
                |size: &mut usize, to| ((*file).load_file)(file, rest, false.into(), size, to);
            if load(&mut size, null_mut()) != Status::BUFFER_TOO_SMALL {
                return Ok(());
            }
            let to = self.allocate(size, "no RAM is left for the initrd: give the machine more")?;
            check(load(&mut size, to), "the loader cannot read the initrd: check its path")?;
            params.set_initrd(to.addr() as u64, size as u64);
        }
        Ok(())
    }

    /// Takes the final memory map, and ends the boot services.
    fn exit_boot_services(&self, params: &mut BootParams) -> Result<(), Failure> {
        const HANDOVER_FAILED: &str = "the firmware will not hand the machine over: update it";
        let (mut key, mut stride, mut version) = (0, 0, 0);
        let mut read = |mut size: usize, map: *mut c_void| {
            let read = self.services.get_memory_map;
            // SAFETY: see the top of the file. `map` has room for `size` bytes.
            let status =
                unsafe { read(&mut size, map.cast(), &mut key, &mut stride, &mut version) };
            (status, size, key, stride)
        };
        let room = read(0, null_mut()).1.saturating_add(MAP_SLACK);
        let map =
            self.allocate(room, "no RAM is left for the memory map: give the machine more")?;
        for _ in 0..ATTEMPTS {
            let (status, size, key, stride) = read(room, map);
            check(status, HANDOVER_FAILED)?;
            // SAFETY: see the top of the file. No service is used after it succeeds.
            if !unsafe { (self.services.exit_boot_services)(self.image, key) }.is_error() {
                // SAFETY: the firmware's interrupt handlers are gone.
                unsafe { core::arch::asm!("cli", options(nomem, nostack)) };
                let (system, map) = (ptr::from_ref(self.system).addr() as u64, map.addr() as u64);
                params.set_efi(system, map..map.saturating_add(size as u64), stride);
                return Ok(());
            }
        }
        Err((Status::ABORTED, HANDOVER_FAILED))
    }
}
