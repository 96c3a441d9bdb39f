//! The user that a container runs as, looked up in its image (OCI image specification, config.md).

/// What `USER[:GROUP]` comes to.
#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

/// A line of `/etc/passwd` or `/etc/group`.
struct Account<'a> {
    name: &'a str,
    id: u32,
    /// The fields after the ID.
    rest: Vec<&'a str>,
}

impl User {
    /// Each part of `spec` is a name or a number. A number need not be in the files.
    pub fn find(spec: &str, passwd: &str, groups: &str) -> Result<Self, String> {
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        let (uid, account) = look_up(if user.is_empty() { "0" } else { user }, passwd, "user")?;
        let field = |index| account.as_ref()?.rest.get(index).copied();
        let home = field(2).filter(|home| !home.is_empty()).unwrap_or("/").into();
        // A group that is named is the only one.
        if !group.is_empty() {
            let (gid, _) = look_up(group, groups, "group")?;
            return Ok(Self { uid, gid, groups: vec![gid], home });
        }
        let gid = field(0).and_then(number).unwrap_or(0);
        let has_user = |group: &Account| {
            let mut members = group.rest.first().into_iter().flat_map(|list| list.split(','));
            members.any(|member| account.as_ref().is_some_and(|user| user.name == member))
        };
        let others =
            accounts(groups).filter(has_user).map(|group| group.id).filter(|&id| id != gid);
        Ok(Self { uid, gid, groups: [gid].into_iter().chain(others).collect(), home })
    }
}

/// The highest number is no ID: to `setuid` it means "unchanged", which would leave root.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn accounts(file: &str) -> impl Iterator<Item = Account<'_>> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some(Account { name: fields.next()?, id: number(fields.nth(1)?)?, rest: fields.collect() })
    })
}

fn look_up<'a>(key: &str, file: &'a str, kind: &str) -> Result<(u32, Option<Account<'a>>), String> {
    let id = number(key);
    let found = accounts(file).find(|it| id.map_or(it.name == key, |id| it.id == id));
    let id = id.or(found.as_ref().map(|account| account.id));
    Ok((id.ok_or_else(|| format!("the image has no {kind} {key:?}"))?, found))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_looked_up_as_an_engine_does() {
        let passwd =
            "root:x:0:0::/root:/bin/sh\n# none\npg:x:70:71::/srv:/bin/sh\r\nx:x:4294967295:0";
        let find = |spec| User::find(spec, passwd, "root:x:0:\npg:x:71:pg\nssl:x:9:www,pg\n");
        for (spec, uid, groups, home) in [
            ("", 0, &[0][..], "/root"),
            ("pg", 70, &[71, 9], "/srv"),
            ("70", 70, &[71, 9], "/srv"),
            ("pg:ssl", 70, &[9], "/srv"),
            ("1000", 1000, &[0], "/"),
            ("1000:5", 1000, &[5], "/"),
        ] {
            let expected = User { uid, gid: groups[0], groups: groups.into(), home: home.into() };
            assert_eq!(find(spec), Ok(expected), "{spec}");
        }
        assert_eq!(find("pg:www"), Err("the image has no group \"www\"".into()));
        assert!(["www", "x", "4294967295", "-1"].iter().all(|spec| find(spec).is_err()));
    }
}
