//! Gathers the settings of a file and of all that it includes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Place, Reason, Refusal};
use crate::syntax::{self, Setting, Statement};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_FILES: usize = 256;

#[derive(Default)]
pub(crate) struct Contents {
    /// In the order read, with only the last setting of each key.
    pub settings: Vec<Setting>,
    pub files: Vec<PathBuf>,
    pub notices: Vec<String>,
}

pub(crate) fn read(path: &Path) -> Result<Contents, Refusal> {
    let files = match path.is_dir() {
        true => matching_files(path, "*.conf").map_err(Refusal::File)?,
        false => vec![path.to_owned()],
    };
    let notice = files.is_empty().then(|| format!("{} holds no *.conf file", path.display()));
    read_all(files, Vec::from_iter(notice))
}

pub(crate) fn read_all(files: Vec<PathBuf>, notices: Vec<String>) -> Result<Contents, Refusal> {
    let mut reader = Reader::default();
    reader.contents.notices = notices;
    for file in files {
        let text = reader.open(&file).map_err(Refusal::File)?;
        reader.gather(&file, &text, 0)?;
    }
    Ok(without_overridden(reader.contents))
}

pub(crate) fn read_text(path: &Path) -> Result<String, Reason> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Reason::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Reason::FileTooLarge(path.into(), MAX_FILE_BYTES));
    }
    let text = String::from_utf8(bytes).map_err(|_| Reason::NotUtf8(path.into()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Resolves a path that was written at `place`.
pub(crate) fn beside(place: &Place, path: &str) -> PathBuf {
    place.file.parent().unwrap_or(Path::new("")).join(path)
}

#[derive(Default)]
struct Reader {
    contents: Contents,
}

impl Reader {
    fn open(&mut self, file: &Path) -> Result<String, Reason> {
        self.contents.files.push(file.into());
        if self.contents.files.len() > MAX_FILES {
            return Err(Reason::TooManyFiles(MAX_FILES));
        }
        read_text(file)
    }

    fn gather(&mut self, file: &Path, text: &str, depth: usize) -> Result<(), Refusal> {
        for statement in syntax::parse(file, text)? {
            match statement {
                Statement::Setting(setting) => self.contents.settings.push(setting),
                Statement::Include { place, pattern } => self.include(&place, &pattern, depth)?,
            }
        }
        Ok(())
    }

    fn include(&mut self, place: &Place, pattern: &str, depth: usize) -> Result<(), Refusal> {
        let refuse = |reason| Refusal::Line(place.clone(), reason);
        if depth == MAX_INCLUDE_DEPTH {
            return Err(refuse(Reason::IncludesTooDeep(MAX_INCLUDE_DEPTH)));
        }
        let (directory, name) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
        let files = matching_files(&beside(place, directory), name).map_err(refuse)?;
        if files.is_empty() {
            self.contents.notices.push(format!("{place}: include: no file matches {pattern}"));
        }
        for file in files {
            let text = self.open(&file).map_err(refuse)?;
            self.gather(&file, &text, depth + 1)?;
        }
        Ok(())
    }
}

/// As in RabbitMQ, only the file name may hold wildcards, and a missing directory is empty.
pub(crate) fn matching_files(directory: &Path, name: &str) -> Result<Vec<PathBuf>, Reason> {
    let pattern = glob::Pattern::new(name)
        .ok()
        .filter(|_| !name.is_empty())
        .ok_or_else(|| Reason::expected("a file name, or a pattern such as `conf.d/*.conf`"))?;
    let unreadable = |error| Reason::Unreadable(directory.into(), error);
    let entries = match fs::read_dir(directory.join(".")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(unreadable)?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let name = entry.map_err(unreadable)?.file_name();
        if pattern.matches(&name.to_string_lossy()) {
            files.push(directory.join(name));
        }
    }
    files.sort();
    Ok(files)
}

fn without_overridden(Contents { settings, files, mut notices }: Contents) -> Contents {
    let mut seen = HashSet::new();
    let (mut settings, overridden): (Vec<_>, Vec<_>) =
        settings.into_iter().rev().partition(|setting| seen.insert(setting.key.clone()));
    settings.reverse();
    notices.extend(overridden.iter().rev().map(|early| early.notice("overridden by a later line")));
    Contents { settings, files, notices }
}
