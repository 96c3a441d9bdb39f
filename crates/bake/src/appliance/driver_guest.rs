//! The files of a network's driver guest.

use std::fs;

use super::files::{Files, product};
use crate::error::{Spanned, did_you_mean};
use crate::{Error, Result, config};

/// If `guest` is a driver guest, gives it the stock kernel and initrd, and checks that those have
/// the modules that its network names.
pub fn take_products(guest: &mut config::Guest, files: &mut Files) -> Result<()> {
    let Some(driver) = &guest.driver else { return Ok(()) };
    guest.kernel = Some(product("kernel", &driver.span));
    guest.initrds = Some(vec![product("initrd", &driver.span)]);

    let list = files.open(&product("modules", &driver.span))?;
    let names = fs::read_to_string(list.real_path()).map_err(Error::io("read", &list.path))?;
    for Spanned { value, span } in &driver.modules {
        let name = value.split(' ').next().unwrap_or_default().replace('-', "_");
        if !names.lines().any(|known| known == name) {
            let cause = format!("the driver guest has no module `{name}`");
            let listed = || format!("name one of those in {}", list.path.display());
            return Err(
                span.error(cause, did_you_mean(&name, names.lines()).unwrap_or_else(listed))
            );
        }
    }
    Ok(())
}
