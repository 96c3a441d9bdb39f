//! The entry and the options that a disk's own loader would start.

use crate::support::{EXT4, FAT, ISO, TestDir};

const GUEST: &str = "[guests.web]\ndisks = 'disk'";
/// Makes the disk `whole` of the volumes `disk` and `system`.
const ESP_AND_SYSTEM: &str = "truncate -s 1M table; cat table disk system table >whole
    printf 'label: gpt\\n2048,8192,U\\n10240,8192,L\\n' | /sbin/sfdisk -q whole";

/// What `grub-mkconfig` puts before the entries, on Debian and Ubuntu.
const HEADER: &str = r#"
if [ -s $prefix/grubenv ]; then
  set have_grubenv=true
  load_env
fi
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
   save_env next_entry
   set boot_once=true
else
   set default="@DEFAULT@"
fi
if [ x"${feature_menuentry_id}" = xy ]; then
  menuentry_id_option="--id"
else
  menuentry_id_option=""
fi
export menuentry_id_option
if [ "${prev_saved_entry}" ]; then
  set saved_entry="${prev_saved_entry}"
  save_env saved_entry
fi
function savedefault {
  if [ -z "${boot_once}" ]; then
    saved_entry="${chosen}"
    save_env saved_entry
  fi
}
function recordfail {
  set recordfail=1
  if [ -n "${have_grubenv}" ]; then if [ -z "${boot_once}" ]; then save_env recordfail; fi; fi
}
function load_video {
  if [ x$feature_all_video_module = xy ]; then insmod all_video; else insmod vbe; fi
}
function gfxmode {
	set gfxpayload="${1}"
	if [ "${1}" = "keep" ]; then set vt_handoff=vt.handoff=7; else set vt_handoff=; fi
}
search --no-floppy --fs-uuid --set=root 0b0c8a6e-5a4f-4c4e-9d0f-123456789abc
if loadfont $font ; then
  set gfxmode=auto
  load_video
  set locale_dir=$prefix/locale
fi
if [ "${recordfail}" = 1 ] ; then set timeout=30; else set timeout=5; fi
"#;

const ENTRIES: &str = r#"
menuentry 'Factory reset' --class os $menuentry_id_option 'reset' { linux /boot/vmlinuz root=reset; }
menuentry 'Linux' --class gnu-linux $menuentry_id_option 'simple' {
	recordfail
	savedefault
	gfxmode $linux_gfx_mode
	if [ x$grub_platform = xxen ]; then insmod xzio; insmod lzopio; fi
	echo	'Loading Linux ...'
	linux	/boot/vmlinuz root=simple $vt_handoff
}
submenu 'Advanced options' $menuentry_id_option 'advanced' {
	menuentry 'New' $menuentry_id_option 'new' {
		linux /boot/vmlinuz root=new
	}
	menuentry "Old, with {braces}" $menuentry_id_option 'old' {
		linux /boot/vmlinuz \
			root=old # a comment
	}
}
if [ "$grub_platform" = "efi" ]; then
	fwsetup --is-supported
	if [ "$?" = 0 ]; then
		menuentry 'UEFI Firmware Settings' $menuentry_id_option 'uefi-firmware' { fwsetup; }
	fi
fi
if [ -f  ${config_directory}/custom.cfg ]; then
  source ${config_directory}/custom.cfg
elif [ -z "${config_directory}" -a -f  $prefix/custom.cfg ]; then
  source $prefix/custom.cfg
fi
"#;

/// What `grub-mkconfig` puts before the entries, on Fedora and its derivatives.
const RED_HAT: &str = r#"
set pager=1
if [ -f ${config_directory}/grubenv ]; then
  load_env -f ${config_directory}/grubenv
elif [ -s $prefix/grubenv ]; then
  load_env
fi
if [ "${next_entry}" ] ; then set default="${next_entry}"; else set default="${saved_entry}"; fi
if [ -f ${prefix}/user.cfg ]; then source ${prefix}/user.cfg; fi
set tuned_params=""
insmod increment
if [ -n "${boot_counter}" -a "${boot_success}" = "0" ]; then
  if  [ "${boot_counter}" = "0" -o "${boot_counter}" = "-1" ]; then
    set default=1
  else
    decrement boot_counter
  fi
fi
if [ -z "${kernelopts}" ]; then
  set kernelopts="root=fallback "
fi
insmod blscfg
blscfg
if [ "${boot_success}" = "1" -o "${boot_indeterminate}" = "1" ]; then set menu_hide_ok=1; fi
set boot_success=0
save_env boot_success boot_indeterminate
"#;

/// A test directory with a kernel at `/boot/vmlinuz`.
fn folder() -> TestDir {
    let folder = TestDir::new();
    folder.put("boot/vmlinuz", folder.read("vmlinuz"));
    folder
}

fn environment(lines: &str) -> String {
    format!("{:#<1024}", format!("# GRUB Environment Block\n{lines}\n"))
}

#[track_caller]
fn cmdline(folder: &TestDir) -> String {
    folder.sh(EXT4);
    folder.boot_info("disks = 'disk'").cmdline
}

/// The value of the only `root=`.
#[track_caller]
fn root(folder: &TestDir) -> String {
    let line = cmdline(folder);
    let roots = Vec::from_iter(line.split(' ').filter_map(|word| word.strip_prefix("root=")));
    roots.join(" and ")
}

#[test]
fn grubs_default_is_a_number_a_title_an_id_or_what_was_saved() {
    let folder = folder();
    for (default, saved, expected) in [
        ("0", "", "reset"),
        ("1", "", "simple"),
        ("Linux", "", "simple"),
        ("simple", "", "simple"),
        ("2", "", "new"),
        ("2>1", "", "old"),
        ("advanced>old", "", "old"),
        ("Advanced options>Old, with {braces}", "", "old"),
        ("${saved_entry}", "", "reset"),
        ("${saved_entry}", "saved_entry=advanced>old", "old"),
        ("0", "saved_entry=simple", "reset"),
        ("0", "next_entry=simple", "simple"),
    ] {
        let menu = HEADER.replace("@DEFAULT@", default) + ENTRIES;
        folder.put("boot/grub/grubenv", environment(saved));
        for text in [menu.replace('\n', "\r\n"), menu] {
            folder.put("boot/grub/grub.cfg", text);
            assert_eq!(root(&folder), expected, "{default} with {saved}");
        }
    }
    folder.put("boot/grub/grubenv", environment(""));
    folder.put("boot/grub/custom.cfg", "set default=1");
    assert_eq!(root(&folder), "simple");
    let entry = folder.boot_info("disks = 'disk'").entry.unwrap();
    assert!(entry.starts_with("\"Linux\" of /boot/grub/grub.cfg"), "{entry}");
    assert_eq!(folder.warnings(GUEST), [""; 0]);

    folder.put("boot/grub/custom.cfg", "set default=gone");
    assert_eq!(root(&folder), "reset");
    folder.warns(GUEST, 2, "has no entry \"gone\"", "mend the menu");
}

#[test]
fn grubs_variables_have_its_values() {
    let folder = folder();
    for (script, options) in [
        ("opts=\"root=a ro\"\nmenuentry a { linux /boot/vmlinuz $opts; }", "root=a ro"),
        (
            "set a=root; set b=${a}=x\nmenuentry a { c='$d'; linux /boot/vmlinuz $b $c; }",
            "root=x $d",
        ),
        ("menuentry a { linux /boot/vmlinuz $late; }\nlate=root=b", "root=b"),
        ("k=/boot\nmenuentry a { linux ($root)$k/vmlinuz root=c x=\"1 2\"; }", "root=c \"x=1 2\""),
        (
            "menuentry a {\nif false; then r=d; else r=e; fi\nlinux /boot/vmlinuz root=$r\n}",
            "root=e",
        ),
    ] {
        folder.put("boot/grub/grub.cfg", script);
        assert!(cmdline(&folder).ends_with(options), "{script}: {}", cmdline(&folder));
    }
}

#[test]
fn what_only_grub_can_work_out_is_named() {
    let folder = folder();
    let entry = "menuentry a { linux /boot/vmlinuz root=$r; }\nmenuentry b { reboot; }";
    for (script, cause) in [
        ("probe --set=r --part-uuid $root", "depends on `probe"),
        ("r=a; if keystatus --shift; then default=1; fi", "which entry"),
        ("for r in a b; do true; done", "a loop"),
        ("function f { r=b; }\nr=a; f", "the function f"),
        ("r=a; default=1", "no `linux` command"),
        ("source $prefix/grub.cfg", "more commands than it reads"),
    ] {
        folder.put("boot/grub/grub.cfg", format!("{script}\n{entry}"));
        folder.sh(EXT4);
        folder.refuses(GUEST, 2, cause, "`kernel`");
    }
    folder.put("boot/grub/grub.cfg", "menuentry a { linux /boot/vmlinuz $unset quiet; }");
    folder.sh(EXT4);
    folder.refuses(GUEST, 2, "$unset among its options", "root=");
    folder.warns(&format!("{GUEST}\ncmdline = 'root=a'"), 2, "$unset", "`cmdline`");
}

#[test]
fn red_hats_entries_are_ordered_as_packages() {
    let folder = folder();
    folder.put("boot/grub2/grub.cfg", RED_HAT);
    for id in ["4.18.0-553.el8_10", "4.18.0-553.5.1.el8_10", "4.18.0-80.el8", "0-rescue"] {
        let text = format!("linux /boot/vmlinuz\noptions $kernelopts v={id} $tuned_params\n");
        folder.put(&format!("boot/loader/entries/f00d-{id}.conf"), text);
    }
    assert!(cmdline(&folder).ends_with("root=fallback v=4.18.0-553.5.1.el8_10"));
    folder.put(
        "boot/grub2/grubenv",
        environment("saved_entry=f00d-4.18.0-80.el8\nkernelopts=root=a"),
    );
    assert!(cmdline(&folder).ends_with("root=a v=4.18.0-80.el8"));

    // The variables are on the ESP, where a link leads once that is mounted.
    folder.sh(&format!(
        "mv root/boot/grub2/grubenv .; ln -s ../efi/EFI/redhat/grubenv root/boot/grub2; {EXT4}
         mv disk system; rm -r root; mkdir -p root/EFI/redhat; mv grubenv root/EFI/redhat; {FAT}
         {ESP_AND_SYSTEM}"
    ));
    assert!(folder.boot_info("disks = 'whole'").cmdline.ends_with("root=a v=4.18.0-80.el8"));
}

#[test]
fn the_stub_on_an_esp_leads_to_the_menu_on_the_volume_that_it_searches_for() {
    const UUID: &str = "0b0c8a6e-5a4f-4c4e-9d0f-123456789abc";
    let folder = folder();
    folder.put("boot/grub/grub.cfg", HEADER.replace("@DEFAULT@", "1") + ENTRIES);
    folder.sh(&format!("{EXT4} -U {UUID}; mv disk system; rm -r root"));
    for stub in [
        format!("search.fs_uuid {UUID} root hd0,gpt2\nset prefix=($root)'/boot/grub'"),
        format!("search --root-dev-only --fs-uuid --set=dev {UUID}\nset prefix=($dev)/boot/grub"),
    ] {
        folder.put(
            "EFI/BOOT/grub.cfg",
            format!("{stub}\nexport $prefix\nconfigfile $prefix/grub.cfg"),
        );
        folder.sh(&format!("{FAT}; {ESP_AND_SYSTEM}"));
        assert!(folder.boot_info("disks = 'whole'").cmdline.ends_with("root=simple"), "{stub}");
    }
}

#[test]
fn ubuntus_cloud_images_get_their_initrd() {
    let folder = folder();
    folder.put("boot/initrd", folder.read("initrd"));
    let script = r#"
        function initrdfail {
            if [ -n "${partuuid}" ]; then set initrdfail=1; save_env initrdfail; fi
        }
        if hwmatch ${prefix}/gfxblacklist.txt 3; then set linux_gfx_mode=keep; fi
        set partuuid=1
        menuentry Ubuntu {
            recordfail; gfxmode $linux_gfx_mode
            if [ "${initrdfail}" = 1 ]; then
                linux /boot/vmlinuz root=PARTUUID=1 ro $vt_handoff
                initrd /boot/initrd
            else
                linux /boot/vmlinuz root=PARTUUID=1 ro panic=-1
            fi
            initrdfail
        }"#;
    folder.put("boot/grub/grub.cfg", HEADER.replace("@DEFAULT@", "0") + script);
    assert!(cmdline(&folder).ends_with("root=PARTUUID=1 ro"));
    assert_eq!(folder.boot_info("disks = 'disk'").initrds.len(), 1);
}

#[test]
fn a_live_image_finds_its_root_whatever_its_variables() {
    let folder = folder();
    for (options, expected) in [
        ("boot=live findiso=${iso_path}", "boot=live findiso="),
        ("archisobasedir=arch img_loop=$iso_path", "archisobasedir=arch img_loop="),
        ("modules=loop,squashfs ${extra}", "modules=loop,squashfs"),
    ] {
        folder
            .put("boot/grub/grub.cfg", format!("menuentry a {{ linux /boot/vmlinuz {options}; }}"));
        folder.sh(ISO);
        assert!(folder.boot_info("disks = 'disk'").cmdline.ends_with(expected), "{options}");
    }
}

#[test]
fn systemd_boots_default_goes_by_its_pattern_and_then_by_order() {
    for (settings, entries, expected) in [
        ("", &[("a-9", ""), ("a-10", "")][..], "a-10"),
        ("", &[("a-6.1~rc1", ""), ("a-6.1", "")], "a-6.1"),
        ("", &[("z", "sort-key b"), ("y", "sort-key a"), ("zz", "")], "y"),
        ("", &[("z", "sort-key a\nversion 9"), ("y", "sort-key a\nversion 10")], "y"),
        ("", &[("a-2+0-3", ""), ("a-1+2", "")], "a-1+2"),
        ("", &[("z", "architecture aa64"), ("y", "")], "y"),
        ("default a.conf", &[("a", ""), ("b", "")], "a"),
        ("default A", &[("a", ""), ("b", "")], "a"),
        ("timeout 3\r\ndefault a-*\r\n", &[("a-1", ""), ("a-2", ""), ("b", "")], "a-2"),
        ("default @saved", &[("a", ""), ("b", "")], "b"),
    ] {
        let folder = folder();
        folder.put("loader/loader.conf", settings);
        for (id, keys) in entries {
            let text = format!("linux /boot/vmlinuz\noptions root={id}\n{keys}");
            folder.put(&format!("loader/entries/{id}.conf"), text);
        }
        assert_eq!(root(&folder), expected, "{settings} among {entries:?}");
    }
}

#[test]
fn syslinuxs_default_is_a_label_or_the_menus() {
    let folder = folder();
    let labels = "LABEL reset\n KERNEL /boot/vmlinuz\n APPEND root=reset
                  label main\n @MARK@\n linux ../vmlinuz\n append root=main\n";
    folder.put("boot/syslinux/more.cfg", "LABEL more\nKERNEL /boot/vmlinuz\nAPPEND root=more");
    for (head, mark, expected) in [
        ("DEFAULT main", "", "main"),
        ("DEFAULT reset", "MENU DEFAULT", "reset"),
        ("UI menu.c32\nDEFAULT reset", "MENU DEFAULT", "reset"),
        ("UI menu.c32", "MENU DEFAULT", "main"),
        ("DEFAULT vesamenu.c32", "menu default", "main"),
        ("DEFAULT menu.c32", "", "reset"),
        ("DEFAULT more\nINCLUDE more.cfg", "", "more"),
    ] {
        folder.put(
            "boot/syslinux/syslinux.cfg",
            format!("{head}\n{}", labels.replace("@MARK@", mark)),
        );
        assert_eq!(root(&folder), expected, "{head} and {mark}");
    }
}

#[test]
fn the_appliances_options_go_to_the_kernel_and_not_to_init() {
    let folder = folder();
    folder.put("boot/grub/grub.cfg", "linux /boot/vmlinuz root=a ro -- quiet");
    folder.sh(EXT4);
    let info = folder.boot_info("disks = 'disk'\ncmdline = 'nokaslr'");
    assert!(info.cmdline.ends_with("root=a ro nokaslr -- quiet"), "{info}");
    let image = folder.bake(format!("{GUEST}\ncmdline = 'nokaslr'"));
    assert_eq!(image.boot_info(), [info]);
}

#[test]
fn a_unified_kernel_image_without_a_root_gets_one_or_is_refused() {
    const UUID: &str = "11111111-2222-3333-4444-555555555555";
    let folder = TestDir::new();
    folder.uki("root/EFI/Linux/a.efi", "quiet");
    folder.sh(&format!("{FAT}; mv disk esp"));
    let partition = |kind: &str| {
        folder.sh(&format!(
            "head -c 1M /dev/zero >table; cat table esp table table >disk
             printf 'label: gpt\\n2048,8192,U\\nsize=2048,type={kind},uuid={UUID}' | /sbin/sfdisk -q disk"
        ))
    };
    partition("4f68bce3-e8cd-4db1-96e7-fbcaf984b709");
    assert!(folder.boot_info("disks = 'disk'").cmdline.contains(&format!("root=PARTUUID={UUID}")));
    partition("L");
    folder.refuses(GUEST, 2, "has no root=", "`cmdline`");
}
