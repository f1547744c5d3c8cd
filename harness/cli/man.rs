//! `shmfault man`: one page, with a section for each command.

use std::io;

use clap::CommandFactory;
use clap_mangen::Man;

use crate::exit::{Exit, Stop};
use crate::{Cli, console};

pub fn execute() -> Exit {
    console::print(page().map_err(Stop::tool)?)
}

fn page() -> io::Result<String> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let (top, mut page) = (Man::new(cli.clone()), Vec::new());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for command in cli.get_subcommands() {
        let (man, mut section) = (Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut section)?;
        man.render_synopsis_section(&mut section)?;
        man.render_options_section(&mut section)?;
        if command.get_after_help().is_some() {
            man.render_extra_section(&mut section)?;
        }
        let section = String::from_utf8_lossy(&section)
            .replace(".SH DESCRIPTION\n", "")
            .replace(".SH EXTRA\n", ".PP\n")
            .replace(".SH ", ".SS ");
        page += &format!(".SH \"SHMFAULT {}\"\n{section}", command.get_name().to_uppercase());
    }
    Ok(page)
}
