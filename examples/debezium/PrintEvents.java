import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Properties;

/** Runs Debezium's embedded engine, and prints the value of each event on a line. */
public final class PrintEvents {
  private PrintEvents() {}

  /** Each argument is one of the connector's properties, as NAME=VALUE. */
  public static void main(String[] arguments) {
    Properties properties = new Properties();
    for (String argument : arguments) {
      String[] nameAndValue = argument.split("=", 2);
      properties.setProperty(nameAndValue[0], nameAndValue[1]);
    }
    DebeziumEngine.create(Json.class)
        .using(properties)
        .using(PrintEvents::exit)
        .notifying(PrintEvents::print)
        .build()
        .run();
  }

  /** A tombstone has no value, and is printed as null. */
  private static void print(ChangeEvent<String, String> event) {
    System.out.println(event.value());
  }

  private static void exit(boolean succeeded, String message, Throwable error) {
    System.err.println(message);
    if (error != null) {
      error.printStackTrace();
    }
    System.exit(succeeded ? 0 : 1);
  }
}
