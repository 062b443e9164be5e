# Writes the benchmark's data, which come with R's packages, as CSV files.  Usage: Rscript datasets.R FOLDER
folder <- commandArgs(TRUE)[1]
save_as <- function(table, name) write.csv(table, file.path(folder, paste0(name, ".csv")), row.names = FALSE)

aer <- c("Affairs", "CigarettesSW", "Grunfeld", "HousePrices", "RecreationDemand", "SwissLabor", "TravelMode")
data(list = aer, package = "AER")
data(list = c("camera", "cheese", "margarine", "orangeJuice", "Scotch"), package = "bayesm")
for (name in c(aer, "cheese", "Scotch", "faithful")) save_as(get(name), name)
save_as(margarine$choicePrice, "margarine")
save_as(margarine$demos, "households")
save_as(orangeJuice$yx[orangeJuice$yx$store == 2, ], "juice")

people <- lapply(seq_along(camera), function(id) {
  own <- camera[[id]]
  task <- rep(seq_along(own$y), each = 5)
  data.frame(id, task, alt = 1:5, chosen = as.integer(own$y[task] == 1:5), own$X, row.names = NULL)
})
save_as(do.call(rbind, people), "camera")
