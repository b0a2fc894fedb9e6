//! Where the log goes, and in what form.

use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

use crate::draft::Rivals;
use crate::error::{Reason, Refusal};
use crate::syntax::Setting;
use crate::{Config, files};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Plain,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogFile {
    pub path: PathBuf,
    pub level: LevelFilter,
    pub format: LogFormat,
}

/// A level by its name in RabbitMQ.
pub fn log_level(name: &str) -> Option<LevelFilter> {
    match name {
        "debug" => Some(LevelFilter::DEBUG),
        "info" | "notice" => Some(LevelFilter::INFO),
        "warning" => Some(LevelFilter::WARN),
        "error" | "critical" | "alert" | "emergency" => Some(LevelFilter::ERROR),
        "none" => Some(LevelFilter::OFF),
        _ => None,
    }
}

#[derive(Default)]
pub(crate) struct LogsDraft {
    pub console_off: Option<Setting>,
    pub console_level: Option<(Setting, LevelFilter)>,
    pub file_level: Option<(Setting, LevelFilter)>,
    pub default_level: Option<(Setting, LevelFilter)>,
    pub file: Option<Setting>,
    pub file_format: Option<(Setting, LogFormat)>,
    pub directory: Option<(Setting, PathBuf)>,
}

impl LogsDraft {
    pub fn settle(self, config: &mut Config) -> Result<(), Refusal> {
        let Some(file) = self.file else {
            if let Some(off) = self.console_off {
                return Err(off.refusal(Reason::Needs("`log.file`".into())));
            }
            // The console is the one log, and takes the file's level unless it has its own.
            let mut levels = Rivals::default();
            for (rank, offer) in
                (0..).zip([self.default_level, self.file_level, self.console_level])
            {
                _ = offer.map(|(setting, level)| levels.offer(rank, &setting, level));
            }
            config.log_level = levels.settle(&mut config.notices).unwrap_or(config.log_level);
            let unused = self.file_format.map(|format| format.0).into_iter();
            let unused = unused.chain(self.directory.map(|directory| directory.0));
            config.notices.extend(unused.map(|key| key.notice("has no effect without `log.file`")));
            return Ok(());
        };
        let default = self.default_level.map_or(config.log_level, |(_, level)| level);
        let level = |own: Option<(Setting, LevelFilter)>| own.map_or(default, |(_, level)| level);
        config.log_console = self.console_off.is_none();
        config.log_level = level(self.console_level);
        config.log_file = Some(LogFile {
            path: match self.directory {
                Some((_, directory)) => directory.join(&file.value),
                None => files::beside(&file.place, &file.value),
            },
            level: level(self.file_level),
            format: self.file_format.map(|(_, format)| format).unwrap_or_default(),
        });
        Ok(())
    }
}
