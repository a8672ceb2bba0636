import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;

/** It keeps each record in a file, and marks what it saves. With STYLE=hasty it leaves out the last sync. */
public final class Store {
    private static void sync(Path path) throws IOException {
        try (FileChannel file = FileChannel.open(path)) {
            file.force(true);
        }
    }

    /** Null deletes the record. */
    private static void save(String key, String value) throws IOException {
        Marks.begin(key, value);
        if (value == null) {
            Files.delete(Path.of(key));
        } else {
            sync(Files.writeString(Path.of("new"), value));
            Files.move(Path.of("new"), Path.of(key), StandardCopyOption.ATOMIC_MOVE);
        }
        if (!"hasty".equals(System.getenv("STYLE"))) {
            sync(Path.of("."));
        }
        Marks.ack(key, value);
    }

    public static void main(String[] arguments) throws IOException {
        save("colour", "dark red");
        save("size", "large");
        Marks.point("both-saved");
        save("colour", null);
    }
}
