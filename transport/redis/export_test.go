package redis

var TidyScript = tidyScript
