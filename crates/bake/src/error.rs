//! The builder's error and warning: a cause, a remedy, and the line of the appliance file to blame.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io, iter, mem};

use miette::{Diagnostic, LabeledSpan, NamedSource, Severity, SourceCode};

/// Why no image was built. It displays as `file:line: cause`.
pub struct Error {
    cause: String,
    remedy: String,
    span: Option<SourceSpan>,
    /// The fault is this computer's, and says nothing of the appliance.
    pub(crate) is_io: bool,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), span: None, is_io: false }
    }

    /// For `map_err`: the error "cannot `verb` `path`", with a remedy that suits the I/O error.
    pub(crate) fn io(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self {
            is_io: true,
            ..Self::from_oci(hardtack_oci::Error::io(verb, path)(error))
        }
    }

    pub(crate) fn from_oci(error: hardtack_oci::Error) -> Self {
        Self::new(error.cause, error.remedy)
    }

    pub(crate) fn with_remedy(self, remedy: String) -> Self {
        Self { remedy, ..self }
    }

    /// Attaches `span`, unless the error already has a more precise one.
    pub(crate) fn at(mut self, span: &SourceSpan) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(SourceSpan { file, range, .. }) = &self.span {
            let before = file.inner().bytes().take(range.start);
            write!(f, "{}:{}: ", file.name(), before.filter(|&byte| byte == b'\n').count() + 1)?;
        }
        f.write_str(&self.cause)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}\nhelp: {}", self.remedy)
    }
}

impl std::error::Error for Error {}

impl Diagnostic for Error {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(&self.remedy))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&*self.span.as_ref()?.file)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let range = self.span.as_ref()?.range.clone();
        Some(Box::new(iter::once(LabeledSpan::new_primary_with_span(None, range))))
    }
}

/// Something that is built as written, but may not do what was meant. It displays as
/// `file:line: cause`.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Warning(Error);

impl Warning {
    /// What to do about it.
    pub fn remedy(&self) -> &str {
        self.0.remedy()
    }
}

impl Diagnostic for Warning {
    fn severity(&self) -> Option<Severity> {
        Some(Severity::Warning)
    }

    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        self.0.help()
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.0.source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.0.labels()
    }
}

/// The span, cause and remedy of each warning about one file.
type Warnings = Vec<(Range<usize>, String, String)>;

/// A byte range of an appliance file or recipe, which errors and warnings point at.
#[derive(Clone)]
pub(crate) struct SourceSpan {
    pub file: Arc<NamedSource<String>>,
    pub range: Range<usize>,
    /// Shared by all spans of the file.
    warnings: Arc<Mutex<Warnings>>,
}

impl SourceSpan {
    /// The beginning of the file at `path`, which holds `text`.
    pub fn start(path: &Path, text: &str) -> Self {
        let file = NamedSource::new(path.display().to_string(), text.into()).into();
        Self { file, range: 0..0, warnings: Arc::default() }
    }

    /// Another range of the same file.
    pub fn to(&self, range: Range<usize>) -> Self {
        Self { range, ..self.clone() }
    }

    pub fn error(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error::new(cause, remedy).at(self)
    }

    /// Records a warning about this span. The build goes on, and shows it.
    pub fn warn(&self, cause: impl Into<String>, remedy: impl Into<String>) {
        self.warnings().push((self.range.clone(), cause.into(), remedy.into()));
    }

    /// Takes the warnings about this span's file, in the file's order and without duplicates.
    pub fn take_warnings(&self) -> Vec<Warning> {
        let mut all = mem::take(&mut *self.warnings());
        all.sort_by_key(|(range, cause, _)| (range.start, cause.clone()));
        all.dedup();
        let warning = |(range, cause, remedy)| Warning(self.to(range).error(cause, remedy));
        all.into_iter().map(warning).collect()
    }

    fn warnings(&self) -> MutexGuard<'_, Warnings> {
        self.warnings.lock().expect("nothing panics with the lock held")
    }
}

/// A value, and the span that it was parsed from.
#[derive(Clone)]
pub(crate) struct Spanned<T> {
    pub value: T,
    pub span: SourceSpan,
}

/// "did you mean" with the closest of `known`, if one is close.
pub(crate) fn did_you_mean<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let typed = typed.to_lowercase();
    let distance =
        |name: &'a str| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name);
    let (distance, closest) = known.into_iter().map(distance).min()?;
    (distance <= closest.len().div_ceil(3)).then(|| format!("did you mean `{closest}`?"))
}

/// [`did_you_mean`], or else all the choices.
pub(crate) fn choose_from(typed: &str, known: &[&str]) -> String {
    did_you_mean(typed, known.iter().copied())
        .unwrap_or_else(|| format!("use one of `{}`", known.join("`, `")))
}
